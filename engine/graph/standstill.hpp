// Which waits cannot go on while some ready operations are held back. See Note [Holding back].
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/graph/deadlock.hpp"

namespace rwflow::detail {

struct Standstill {
    /// The operations, held back or not yet ready, of each wait that depends on nothing that has started or may start.
    /// The wait may be in a body or outside.
    std::vector<const Operation*> needed;
    bool any_body_runs = false;
    /// Whether anything can end that is not held back, and waits neither for the engine nor for memory.
    bool anything_moves = false;
};

/// The caller holds the graph's lock, and keeps what `is_held` from starting.
[[nodiscard]] Standstill find_standstill(std::span<const Blocked> waits, const Shards& shards,
                                         const std::function<bool(const Operation&)>& is_held);

}  // namespace rwflow::detail
