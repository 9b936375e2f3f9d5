// Mutual exclusion that is not an order: counted resources, and the turn to commute on a variable.
#pragma once

#include <array>
#include <forward_list>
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

/// Operations that are parked on one `Units`, linked by `next`. See Note [Parking].
struct ParkedRun {
    Operation* first = nullptr;
    Operation* last = nullptr;
    Units* also_needs = nullptr;  // What each of them needs too, if that is known.
    ParkedRun* next = nullptr;
};

/// An operation takes all its units or none, and only once its dependencies are met. So claims alone cannot
/// deadlock, and one that must wait is parked here instead of holding a worker.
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

private:
    /// The memory of the runs on the units of one stripe, which guards it.
    class alignas(2 * cache_line_bytes) RunStore {
    public:
        RunStore() noexcept;
        RunStore(const RunStore&) = delete;
        RunStore& operator=(const RunStore&) = delete;

        ParkedRun& take() noexcept;
        void give_back(ParkedRun& run) noexcept;

    private:
        ParkedRun* unused_ = nullptr;
        std::array<ParkedRun, 3> first_runs_;
        std::forward_list<ParkedRun> more_runs_;
    };

    void park(Units& units, const ParkedRun& run) noexcept;
    void drop_first_run(Units& units) noexcept;

    std::array<RunStore, tuning::claim_stripes> stores_;
};

}  // namespace rwflow::detail
