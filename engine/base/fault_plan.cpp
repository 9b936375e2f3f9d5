#include "engine/base/fault_plan.hpp"

#include "engine/base/fold.hpp"

namespace rwflow::detail {

FaultSite FaultSite::next() noexcept { return {.place = fold(place, pushes++)}; }

bool injects_any(const Faults& faults) noexcept {
    return faults.allocations > 0 || faults.throws > 0 || faults.delays > 0 || faults.drops > 0;
}

// Each kind has a draw of its own, so that changing one rate moves no other fault.
FaultHits draw_faults(const Faults& faults, std::uint64_t place, std::string_view name) noexcept {
    if (name.find(faults.only) == std::string_view::npos) {
        return {};
    }
    const std::uint64_t key = fold(faults.seed, place);
    const auto fraction = [key](std::uint64_t kind) { return static_cast<double>(fold(key, kind) >> 11U) * 0x1p-53; };
    FaultHits hits{.allocation = fraction(0) < faults.allocations,
                   .throws = fraction(1) < faults.throws,
                   .drop = fraction(2) < faults.drops};
    if (fraction(3) < faults.delays) {
        hits.delay_us = 1 + static_cast<std::uint32_t>(fraction(4) * static_cast<double>(faults.max_delay.count()));
    }
    return hits;
}

std::string injected(const Faults& faults, std::string_view what) {
    return std::string{what} + " (injected fault, seed " + std::to_string(faults.seed) + ")";
}

}  // namespace rwflow::detail
