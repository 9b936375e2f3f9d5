// Memory of the user's, which is found by its address: wrapped in C++, or named by a view in Python.
//
// Note [Addresses]
// Each wrap is a variable of its own, whose regions are addresses. While it overlaps no other it is *alone*, and costs
// what any variable does. Once it does, both become `aliased`: their accesses are parts in one index for the whole
// address space, where they meet. So does a wrap that is dropped while operations are pending, since a later wrap of
// the same bytes must follow those. Poison is kept by address, and ends with the last variable that covers it.
#pragma once

#include <mutex>

#include "engine/graph/variable.hpp"

namespace rwflow::detail {

struct Addresses {
    /// Guards `variables`. After the graph's lock, and before that of `Failures`.
    std::mutex mutex;
    RegionIndex variables;
    /// Guarded by every lock of the graph.
    PartIndex parts;
    /// The `AliasWatch`es of the variables that have a handle. Guarded by every lock of the graph.
    RegionIndex watches;
    /// Whether a device has ever held a copy of one. Relaxed: it is set before the push that makes the copy.
    std::atomic<bool> copied{false};

    /// For the push of an operation that writes an aliased variable.
    void count_writer(const Variable& written, const Region& bytes) noexcept {
        watches.find(bytes, RegionIndex::Which::all, [&](RegionIndex::Entry& entry) {
            auto& watch = static_cast<AliasWatch&>(entry);
            watch.writers_pushed +=
                &watch.variable != &written && watch.region.overlaps(written.address->elements) ? 1 : 0;
            return true;
        });
    }

    // The program may change its memory whenever it knows that no operation uses it: see Note [Wrapped memory on
    // devices]. Relaxed: whatever orders a wait before the change and the next push also orders these.

    void note_wait() noexcept {
        if (copied.load(std::memory_order_relaxed)) [[unlikely]] {
            waits.fetch_add(1, std::memory_order_relaxed);
        }
    }
    /// How many waits have returned since `copied` was set.
    std::atomic<std::uint64_t> waits{0};
    /// Whether the program has asked for a callback, which may tell it of an end at any time.
    std::atomic<bool> has_callbacks{false};
};

}  // namespace rwflow::detail
