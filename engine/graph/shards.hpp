// The graph as a whole. It is one shard until threads that push get in each other's way.
//
// Note [Shards]
// Each shard has its own lock, records and count of pushes. Each variable has a home shard, and names only records
// of that shard unless it is marked `mixed`. So a push whose variables all have one home needs that lock alone.
// Anything else takes every lock, in order. It then works as if there were one shard: it may link to any record,
// and moves its variables to the shard of its own record. They are `mixed` until the records elsewhere have ended.
//
// Correctness does not depend on which shard a push chooses. For speed, a thread that keeps finding the lock held
// gets a shard of its own, takes along the variables that no other thread uses, and gives it up again if too many
// of its pushes need every lock.
//
// Places in push order (`seq`) are then taken from the clock, with the shard in the low bits. They are unique, grow
// along every edge and within every thread, and follow any order that the program gives to its threads.
// The steps of waits, and of releases that free no memory, only grow along every edge: nothing else compares them.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "engine/base/deadline.hpp"
#include "engine/graph/graph.hpp"

namespace rwflow::detail {

class Shards {
public:
    /// With `may_split` false there is only ever one, and `seq` counts 1, 2, 3.
    Shards(std::size_t expected_backlog, bool may_split);

    // These need no lock.

    [[nodiscard]] Graph& first() noexcept { return first_; }
    /// Sequentially consistent, for Note [Sleeping]. It cannot change while any shard is locked.
    [[nodiscard]] std::size_t size() const noexcept { return size_.load(std::memory_order_seq_cst); }
    [[nodiscard]] bool split() const noexcept { return size_.load(std::memory_order_relaxed) != 1; }
    [[nodiscard]] Graph& operator[](std::size_t index) const noexcept { return *all_[index]; }
    /// The calling thread's.
    [[nodiscard]] std::uint8_t own_index() const noexcept;
    [[nodiscard]] Graph& home_of(const Variable& variable) const noexcept;
    /// Where the calling thread should push an operation.
    [[nodiscard]] Graph& choose(std::span<const Access> accesses) noexcept;
    /// A move copies the variable's list of readers, so each makes `choose` slower to ask for the next.
    static void note_move(Variable& variable) noexcept;
    /// For a pusher that has found a shard locked, and holds none.
    void note_collision() noexcept;
    /// Makes it the calling thread's, which holds no lock. Does nothing if it may not split, or has no memory to.
    void assign(std::size_t index) noexcept;
    /// Holds all pushers to one lock, so that a benchmark can show what shards gain. Only before the first push.
    void forbid_split() noexcept { may_split_ = false; }

    Addresses addresses;

    // For the holder of one lock.

    [[nodiscard]] bool owns(const Graph& shard, std::uint64_t seq) const noexcept {
        return (seq <= split_seq_ ? 0 : seq % tuning::max_shards) == shard.index;
    }
    [[nodiscard]] Graph& owner(const Operation& operation) const noexcept {
        return *all_[operation.seq <= split_seq_ ? 0 : operation.seq % tuning::max_shards];
    }
    /// Whether the shard's lock suffices for these. If so, the shard is ready for the calling thread's next record.
    /// Without `by_clock`, the record's place follows only those of its shard.
    [[nodiscard]] bool enter_alone(Graph& shard, std::span<const Access> accesses, bool by_clock) noexcept;
    /// Before letting go of a shard of several.
    static void leave(Graph& shard) noexcept;

    /// For the holder of the first lock: takes the others. New records go to `target`.
    void lock_rest(Graph& target) noexcept;
    void unlock_rest(Graph& target) noexcept;

    // For the holder of every lock.

    /// The shard to which new records go.
    [[nodiscard]] Graph& target() noexcept;
    [[nodiscard]] std::uint64_t last_seq() const noexcept;
    [[nodiscard]] std::size_t live_count() const noexcept;
    /// Recycles the records that have retired, and returns whether any is left.
    bool sweep() noexcept;
    /// Calls `visit(Operation&)` for the records in use, each shard's oldest first, until it returns false.
    template <class Visit>
    void for_each_live(Visit&& visit) const;
    /// The same, in reverse push order, and only for those whose `seq` is below `limit`.
    template <class Visit>
    void for_each_live_backwards(Visit&& visit, std::uint64_t limit = UINT64_MAX) const;

private:
    struct Pusher;
    static Pusher& pusher() noexcept;
    [[nodiscard]] std::uint64_t seq_of_now() const noexcept;

    Graph first_;
    alignas(2 * cache_line_bytes) std::atomic<std::size_t> size_{1};
    std::uint64_t split_seq_ = UINT64_MAX;  // Places up to here are all the first shard's.
    std::array<Graph*, tuning::max_shards> all_{&first_};
    std::array<std::unique_ptr<Graph>, tuning::max_shards> added_;
    const Clock::time_point born_ = Clock::now();  // With the address, tells it from every other.
    const std::size_t expected_backlog_;
    bool may_split_;
    std::atomic<std::size_t> assigned_{0};
};

template <class Visit>
void Shards::for_each_live(Visit&& visit) const {
    for (const Graph* shard : std::span{all_}.first(size())) {
        const auto& live = shard->records.live();
        for (std::size_t index = 0; index < live.size(); ++index) {
            if (!visit(*live[index])) {
                return;
            }
        }
    }
}

template <class Visit>
void Shards::for_each_live_backwards(Visit&& visit, std::uint64_t limit) const {
    const std::size_t count = size();
    std::array<std::size_t, tuning::max_shards> left;  // NOLINT(*-member-init): only the first `count` are read.
    for (std::size_t shard = 0; shard < count; ++shard) {
        left[shard] = all_[shard]->records.count_live_below(limit);
    }
    while (true) {
        Operation* newest = nullptr;
        std::size_t from = 0;
        for (std::size_t shard = 0; shard < count; ++shard) {
            Operation* last = left[shard] != 0 ? all_[shard]->records.live()[left[shard] - 1] : nullptr;
            if (last != nullptr && (newest == nullptr || last->seq > newest->seq)) {
                newest = last;
                from = shard;
            }
        }
        if (newest == nullptr || !visit(*newest)) {
            return;
        }
        --left[from];
    }
}

}  // namespace rwflow::detail
