#include "tools/cli/options.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <type_traits>

#include "engine/base/text.hpp"
#include "engine/observe/format.hpp"

namespace rwflow::cli {
namespace {

/// The bytes in a unit such as "MiB", or 0 if there is no such unit.
double bytes_in(const std::string& unit) {
    std::string size = "1 " + unit;
    try {
        return CLI::AsSizeValue{/*kb_is_1000=*/false}(size).empty() ? std::stod(size) : 0;
    } catch (const CLI::ValidationError&) {
        return 0;
    }
}

// A PyTorch trace is an input, and must survive being given to this option by mistake.
void check_trace_path(const std::string& path) {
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
}

}  // namespace

template <class Number>
CLI::Validator within(Number min, Number max) {
    const auto check = [=](std::string& text) {
        Number value{};
        const char* end = text.data() + text.size();
        const auto [stop, error] = std::from_chars(text.data(), end, value);
        if (error == std::errc{} && stop == end && value >= min && value <= max) {  // NaN fails here too.
            text = fmt::format("{}", value);
            return std::string{};
        }
        return fmt::format("{} is not a {}number from {} to {}", detail::quote(text),
                           std::is_integral_v<Number> ? "whole " : "", min, max);
    };
    return {check, ""};
}
template CLI::Validator within(int min, int max);
template CLI::Validator within(double min, double max);

CLI::Validator size_in_bytes() {
    const auto check = [](std::string& text) {
        constexpr double max_bytes = 0x1p50;  // A double holds every whole number up to there.
        double count = 0;
        const char* end = text.data() + text.size();
        const double unit = bytes_in({std::from_chars(text.data(), end, count, std::chars_format::fixed).ptr, end});
        const double bytes = unit > 1 ? std::floor(count * unit) : count * unit;
        if (bytes >= 1 && bytes <= max_bytes && bytes == std::floor(bytes)) {
            text = fmt::format("{:.0f}", bytes);
            return std::string{};
        }
        return detail::quote(text) + " is not a size from 1 byte to 1024T, such as 4096, 512M or 1.5G";
    };
    return {check, ""};
}

void add_workers_option(CLI::App& app, int& workers) {
    constexpr int max_workers = 4096;
    app.add_option("--workers", workers,
                   "Number of workers (default: RWFLOW_WORKERS, or as many as the machine grants)")
        ->type_name("N")
        ->transform(within(1, max_workers));
}

void add_trace_option(CLI::App& app, std::string& path) {
    const auto store = [&path](const std::string& text) {
        check_trace_path(text);
        path = text;
    };
    app.add_option_function<std::string>("--trace", store, "Write a trace of the run, for Perfetto and rwflow report")
        ->type_name("OUT");
}

}  // namespace rwflow::cli
