// What a run of a program saw: one word for each step.
#pragma once

#include <cstdint>
#include <rwflow/faults.hpp>
#include <span>
#include <string>
#include <vector>

#include "engine/base/fold.hpp"

namespace rwflow::stress {

using Observation = std::uint64_t;

/// A body did not run, or a step has nothing to see.
inline constexpr Observation nothing_seen = 0;
/// A body found more operations inside a counted resource than that has units.
inline constexpr Observation overcrowded = (Observation{1} << 62U) + 2;  // No sum of a few small hashes.

/// In place of the closing `wait_all`: objects were destroyed more often than they were made, or less often.
inline constexpr Observation miscounted = overcrowded + 2;

/// In place of the closing `wait_all`: the storage has left a file behind, or has kept one open.
inline constexpr Observation littered = overcrowded + 4;

/// A hash of the data that a body or a wait saw.
constexpr Observation saw(std::uint64_t hash) noexcept { return hash >> 2U | 1U; }

/// What the end of a `Scope` finds that its bodies have seen.
inline Observation saw_all(std::span<const Observation> words) noexcept {
    std::uint64_t hash = 0;
    for (const Observation word : words) {
        hash = detail::fold(hash, word);
    }
    return saw(hash);
}

enum class Cause : std::uint8_t {
    thrown,
    abandoned,
    other,
    cancelled,
    injected,
    out_of_memory,
    unwritten,
    disk,
    unstarted
};

/// An `OpError`.
struct Blame {
    static constexpr Observation tag = Observation{1} << 63U;

    std::uint32_t id = 0;
    Cause cause = Cause::thrown;
    std::uint32_t others = 0;

    /// Where a cancellation races, it may come before any other reason not to start.
    [[nodiscard]] constexpr Observation observed(bool racing) const noexcept {
        const Cause shown = racing && cause >= Cause::cancelled ? Cause::unstarted : cause;
        return tag | Observation{static_cast<std::uint8_t>(shown)} << 56U | Observation{others} << 32U | id;
    }
    static constexpr Blame of(Observation word) noexcept {
        return {static_cast<std::uint32_t>(word), static_cast<Cause>(word >> 56U & 15U),
                static_cast<std::uint32_t>(word >> 32U & 0xffffffU)};
    }
};

/// How one push of a racing program took effect.
struct Effect {
    std::uint64_t order = 0;    // 0: it was never pushed.
    bool after_cancel = false;  // Its pusher had seen its group cancelled.
};

struct Record {
    std::vector<Observation> seen;  // One more than there are steps, for the `wait_all`.
    std::vector<Effect> effects;    // Empty unless the program is racing.
    Faults faults;                  // The program's, or those of `RWFLOW_FAULTS`.
    std::string surprise{};         // The first error of a kind that no program has.
    std::uint64_t disk_reads = 0;
    std::uint64_t disk_writes = 0;
};

}  // namespace rwflow::stress
