#include "tools/cli/arguments.hpp"

#include <charconv>
#include <sstream>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "engine/support/text.hpp"

namespace rwflow::cli {
namespace {

constexpr int max_workers = 4096;

template <class Number>
Number parse_number(const std::string& name, const std::string& text, Number min, Number max) {
    Number value{};
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error == std::errc{} && stop == end && value >= min && value <= max) {  // NaN fails here too.
        return value;
    }
    std::ostringstream message;
    message << name << " is " << detail::quote(text) << ". Give a " << (std::is_integral_v<Number> ? "whole " : "")
            << "number from " << min << " to " << max << ".";
    throw std::invalid_argument{message.str()};
}

}  // namespace

void Arguments::flag(std::string name, std::string help, bool& target) {
    entries_.push_back({std::move(name), {}, std::move(help), false, [&target](const std::string&) { target = true; }});
}

void Arguments::text(std::string name, std::string placeholder, std::string help, std::optional<std::string>& target) {
    const auto store = [&target](const std::string& value) { target = value; };
    entries_.push_back({std::move(name), std::move(placeholder), std::move(help), true, store});
}

void Arguments::integer(std::string name, std::string placeholder, std::string help, int& target, int min, int max) {
    const auto store = [=, &target](const std::string& value) { target = parse_number(name, value, min, max); };
    entries_.push_back({std::move(name), std::move(placeholder), std::move(help), true, store});
}

void Arguments::number(std::string name, std::string placeholder, std::string help, std::optional<double>& target,
                       double min, double max) {
    const auto store = [=, &target](const std::string& value) { target = parse_number(name, value, min, max); };
    entries_.push_back({std::move(name), std::move(placeholder), std::move(help), true, store});
}

void Arguments::workers(int& target) {
    integer("--workers", "N", "Number of workers (default: RWFLOW_WORKERS, or as many as the machine grants)", target,
            1, max_workers);
}

}  // namespace rwflow::cli
