// What bounds the partial results of each target of reductions.
//
// Note [A reduction is two operations]
// The body overwrites a partial result, and a fold reads that and writes the target. Both enter the graph at one
// instant. So order, poison, budgets, captures and traces need know nothing of reductions.
//
// Each target has a ring of slots, each with a variable. The pushes take the slots in turn: the body overwrites the
// variable, and the fold reads it. So a body starts only after the fold of the slot's last user, and inherits no poison
// from that. A ring lasts as long as some closure has a ticket for it.
//
// The partial result of an object lies in its slot. That of a buffer is a new buffer, which a budget plans for.
//
// A launch does not push a body and its fold at one instant, so another push could take their slot between them.
// A capture therefore keeps its partial results in a ring of its own, and uses the target's ring only for the order.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <rwflow/detail/reducing.hpp>

#include "engine/base/lifeline.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {

class PartialRings;
struct PartialRing;

/// The name of the slots' variables and of partial buffers. It is short enough to need no heap.
inline constexpr std::string_view partial_name = "partial result";

struct RingSlot : PartialValue {
    explicit RingSlot(PartialRing& its_ring) noexcept : ring{its_ring} {}

    PartialRing& ring;
    Var turn;
    BufferRange elements;  // In the ring of a capture, whose thread alone uses this handle.
};

struct RingKey {
    std::uint64_t space = 0;  // As `Use::space`.
    std::size_t begin = 0;
    std::size_t end = 0;
    std::size_t partial_bytes = 0;
    std::size_t alignment_bytes = 0;
    std::uintptr_t capture = 0;
    std::uint32_t repeat = 0;  // How often the same push has named the target before.
    std::uint32_t forks = 0;   // A forked child leaves the parent's rings alone: their values may be half changed.

    friend auto operator<=>(const RingKey&, const RingKey&) = default;
};

struct PartialRing {
    PartialRings* owner = nullptr;
    RingKey key;
    std::deque<RingSlot> slots;  // They are made as they are needed.
    std::size_t taken = 0;
    std::atomic<std::size_t> tickets{0};  // It leaves and reaches zero only under the owner's lock.
};

/// Any thread may use it.
class PartialRings {
public:
    PartialRings(Core& core, Lifeline& storage) noexcept : core_{core}, storage_{storage} {}

    /// The next slot of the ring.
    [[nodiscard]] Ticket take(RingKey key);
    /// Gives up a ticket. The last destroys the values that no fold has taken, and may destroy the storage.
    void release(PartialRing& ring) noexcept;

    void lock_for_fork() noexcept { mutex_.lock(); }
    void unlock_after_fork() noexcept { mutex_.unlock(); }
    void recover_in_child() noexcept { ++forks_; }

private:
    using Rings = std::map<RingKey, PartialRing>;

    PartialRing& open(const RingKey& key);
    void close(Rings::node_type node) noexcept;

    Core& core_;
    Lifeline& storage_;
    alignas(cache_line_bytes) std::mutex mutex_;  // It comes before the engine's locks.
    Rings open_;
    std::multimap<RingKey, PartialRing> spare_;  // Nodes to use again. Their keys mean nothing.
    std::uint32_t forks_ = 0;
};

}  // namespace rwflow::detail
