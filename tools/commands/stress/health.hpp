// Poison, as the serial model keeps it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rwflow/var.hpp>
#include <utility>

namespace rwflow::stress {

/// Failures are numbered in push order, so of several the least is reported (rule 8).
inline constexpr std::uint32_t healthy = UINT32_MAX;

/// The state of a variable, or of a cell of a buffer, under rule 6.
struct Health {
    std::uint32_t poison = healthy;
    std::uint32_t commute_poison = healthy;

    std::uint32_t end_commutes() noexcept { return poison = std::min(poison, std::exchange(commute_poison, healthy)); }
    /// The poison that an access meets.
    std::uint32_t begin(AccessMode mode) noexcept {
        const std::uint32_t met = mode == AccessMode::commute ? poison : end_commutes();
        return mode == AccessMode::overwrite ? healthy : met;
    }
    void end(AccessMode mode, std::uint32_t failure) noexcept {
        if (mode != AccessMode::read) {
            std::uint32_t& slot = mode == AccessMode::commute ? commute_poison : poison;
            slot = mode == AccessMode::overwrite ? failure : std::min(slot, failure);
        }
    }
};

}  // namespace rwflow::stress
