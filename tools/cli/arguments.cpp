#include "tools/cli/arguments.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

#include "engine/base/text.hpp"
#include "engine/observe/format.hpp"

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

std::uint64_t parse_bytes(const std::string& name, const std::string& text) {
    constexpr double max_bytes = 0x1p50;  // A double holds every whole number up to there.
    constexpr std::string_view prefixes = "KMGT";
    double value = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value, std::chars_format::fixed);
    std::string unit{stop, end};
    unit.erase(0, unit.find_first_not_of(' '));
    std::transform(unit.begin(), unit.end(), unit.begin(), [](unsigned char letter) { return std::toupper(letter); });
    if (const std::size_t power = unit.empty() ? std::string::npos : prefixes.find(unit[0]);
        power != std::string::npos) {
        value = std::floor(std::ldexp(value, 10 * static_cast<int>(power + 1)));
        unit.erase(0, unit.ends_with("IB") && unit.size() == 3 ? 2 : 1);
    }
    if (error == std::errc{} && (unit.empty() || unit == "B") && value >= 1 && value <= max_bytes &&
        value == std::floor(value)) {
        return static_cast<std::uint64_t>(value);
    }
    throw std::invalid_argument{name + " is " + detail::quote(text) +
                                ". Give a size from 1 byte to 1024T, such as 4096, 512M or 1.5G."};
}

}  // namespace

void Arguments::flag(std::string name, std::string help, bool& target) {
    entries_.push_back({std::move(name), {}, std::move(help), false, [&target](const std::string&) { target = true; }});
}

void Arguments::text(std::string name, std::string placeholder, std::string help, std::optional<std::string>& target) {
    const auto store = [&target](const std::string& value) { target = value; };
    entries_.push_back({std::move(name), std::move(placeholder), std::move(help), true, store});
}

void Arguments::texts(std::string name, std::string help, std::vector<std::string>& target) {
    const auto store = [&target](const std::string& value) { target.push_back(value); };
    entries_.push_back({std::move(name), {}, std::move(help), true, store, true});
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

void Arguments::bytes(std::string name, std::string help, std::optional<std::uint64_t>& target) {
    const auto store = [=, &target](const std::string& value) { target = parse_bytes(name, value); };
    entries_.push_back({std::move(name), "BYTES", std::move(help), true, store});
}

void Arguments::workers(int& target) {
    integer("--workers", "N", "Number of workers (default: RWFLOW_WORKERS, or as many as the machine grants)", target,
            1, max_workers);
}

// A PyTorch trace is an input, and must survive being given to this option by mistake.
void Arguments::trace(std::string& target) {
    const auto store = [&target](const std::string& path) {
        std::string start(512, '\0');
        if (std::error_code ignored; std::filesystem::is_regular_file(path, ignored) &&
                                     std::ifstream{path, std::ios::binary}.read(start.data(), 512).gcount() != 0 &&
                                     start.find(detail::trace::schema_name) == std::string::npos) {
            throw std::invalid_argument{"--trace would overwrite " + detail::quote(path) +
                                        ", which is not a trace of rwflow's. Give another name, or remove that file."};
        }
        if (path.empty()) {
            throw std::invalid_argument{"--trace needs the name of a file to write, such as run.pftrace"};
        }
        target = path;
    };
    entries_.push_back({"--trace", "OUT", "Write a trace of the run, for Perfetto and rwflow report", true, store});
}

}  // namespace rwflow::cli
