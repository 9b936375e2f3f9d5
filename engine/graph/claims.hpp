// Mutual exclusion that is not an order: counted resources, and the turn to commute on a variable.
#pragma once

#include <mutex>

#include "engine/base/striped_lock.hpp"
#include "engine/base/tuning.hpp"
#include "engine/graph/operation.hpp"

namespace rwflow::detail {

/// Calls `visit(Units&, name)` for all that an operation with the flag `claims` needs.
template <class Visit>
void for_each_claim(const Operation& operation, Visit&& visit) {
    for (const Use use : operation.uses()) {
        if (use.mode() == AccessMode::commute) {
            visit(use.commute_turn(), use.variable().name);
        }
    }
    for (const auto& resource : operation.extras->resources) {
        if (resource != nullptr) {
            visit(resource->units, resource->name);
        }
    }
}

/// An operation takes all its units or none, and only once its dependencies are met. So claims alone cannot
/// deadlock, and one that must wait is parked here instead of holding a worker. The highest priority gets the units
/// first, and within one priority the earliest push.
class Claims {
public:
    /// Returns false if it is now parked. A later `release` hands it back, with its units.
    /// `lacked` then has the id of the resource, or 0 for the turn to commute.
    bool acquire(Operation& operation, std::uint64_t& lacked) noexcept;
    /// Returns the operations that got their units through this, linked by `next`.
    Operation* release(Operation& operation) noexcept;

    /// Each `Units` is guarded by the stripe of its address, and an operation's `claim` by the stripes of all its
    /// units. Locking the whole gives a consistent view. It comes after the graph's lock, if both are held.
    StripedLock<tuning::claim_stripes> mutex;
};

}  // namespace rwflow::detail
