#include "engine/base/units.hpp"

#include <fmt/format.h>

#include <array>

namespace rwflow::detail {
namespace {

std::string in_best_unit(double value, double step, const std::array<const char*, 4>& units) {
    std::size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < units.size(); ++unit) {
        value /= step;
    }
    return fmt::format("{:.{}f} {}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0, units.at(unit));
}

}  // namespace

std::string size_text(double size_bytes) {
    return size_bytes < 1024 ? fmt::format("{:.0f} bytes", size_bytes)
                             : in_best_unit(size_bytes / 1024, 1024, {"KiB", "MiB", "GiB", "TiB"});
}

std::string duration_text(double time_ns) {
    return time_ns < 0.5 ? "0 s" : in_best_unit(time_ns, 1000, {"ns", "µs", "ms", "s"});
}

}  // namespace rwflow::detail
