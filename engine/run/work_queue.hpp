// The queues of ready operations.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <span>
#include <tuple>
#include <vector>

#include "engine/base/ring.hpp"
#include "engine/base/spin_lock.hpp"
#include "engine/base/tuning.hpp"
#include "engine/graph/operation.hpp"

namespace rwflow::detail {

// A lock rather than a lock-free deque: it costs one atomic step, as that does, and lets a thief take a
// batch, a substitute share the queue, and a waiter take its dependency from the middle. The lock also orders
// each record's hand-over, so the sizes, which are hints read without it, are relaxed.
//
// One operation for an empty queue goes beside it, as the offer, and comes first. So the commonest hand-over moves one
// cache line, and the taker fetches the record meanwhile. For Note [Sleeping], making the offer is both A1 and A2.
class alignas(2 * cache_line_bytes) WorkQueue {
public:
    enum class End : std::uint8_t { front, back };

    void reserve(std::size_t count) { ring_.reserve(count); }

    void push(std::span<Operation* const> operations, End end) noexcept {
        Operation* none = nullptr;
        if (operations.size() == 1 && end == End::back && ring_looks_empty() &&
            offer_.compare_exchange_strong(none, operations[0], std::memory_order_seq_cst)) {
            return;
        }
        const std::lock_guard guard{lock_};
        ring_.reserve(ring_.size() + operations.size());
        for (Operation* operation : operations) {
            end == End::front ? ring_.push_front(operation) : ring_.push_back(operation);
        }
        note_size();
    }

    Operation* take_offer() noexcept {
        const Operation* seen = offer_.load(std::memory_order_relaxed);
        if (seen == nullptr) {
            return nullptr;
        }
        seen->prefetch();
        return offer_.exchange(nullptr, std::memory_order_seq_cst);  // See `take_dependency`.
    }

    Operation* pop() noexcept {
        if (Operation* offered = take_offer()) {
            return offered;
        }
        if (ring_looks_empty()) {
            return nullptr;
        }
        const std::lock_guard guard{lock_};
        if (ring_.empty()) {
            return nullptr;
        }
        Operation* operation = ring_.pop_front();
        note_size();
        return operation;
    }

    /// From the front as many as fit, or from the back up to half. Gives up if the lock is held.
    std::span<Operation*> steal(std::span<Operation*> room, End end) noexcept {
        if (ring_looks_empty() || end == End::front) {
            if ((room[0] = take_offer()) != nullptr) {
                return room.first(1);
            }
        }
        if (ring_looks_empty() || !lock_.try_lock()) {
            return {};
        }
        const std::lock_guard guard{lock_, std::adopt_lock};
        const auto taken = room.first(std::min(room.size(), end == End::front ? ring_.size() : (ring_.size() + 1) / 2));
        if (end == End::front) {
            std::generate(taken.begin(), taken.end(), [&] { return ring_.pop_front(); });
        } else {
            std::generate(taken.rbegin(), taken.rend(), [&] { return ring_.pop_back(); });
        }
        note_size();
        return taken;
    }

    /// It moves the offer into the queue. Whoever sees the offer gone sees the lock held, or the operation queued.
    Operation* take_dependency(const Operation& step) noexcept {
        const std::lock_guard guard{lock_};
        if (Operation* offered = take_offer()) {
            ring_.reserve(ring_.size() + 1);
            ring_.push_front(offered);
            note_size();
        }
        for (std::size_t index = 0; index < std::min(ring_.size(), tuning::help_candidates); ++index) {
            if (leads_to(*ring_[index], step)) {
                std::swap(ring_[index], ring_[0]);
                Operation* operation = ring_.pop_front();
                note_size();
                return operation;
            }
        }
        return nullptr;
    }

    /// It looks at the first few, since a substitute may have pushed in front.
    [[nodiscard]] bool take_if_near(const Operation& operation) noexcept {
        const std::lock_guard guard{lock_};
        for (std::size_t index = 0; index < std::min<std::size_t>(ring_.size(), tuning::max_help_depth); ++index) {
            if (ring_[index] == &operation) {
                for (; index > 0; --index) {
                    ring_[index] = ring_[index - 1];
                }
                ring_.pop_front();
                note_size();
                return true;
            }
        }
        return false;
    }

    /// A hint.
    [[nodiscard]] std::size_t size() const noexcept {
        return size_.load(std::memory_order_relaxed) + (offer_.load(std::memory_order_relaxed) != nullptr ? 1 : 0);
    }
    [[nodiscard]] bool looks_empty() const noexcept {
        return ring_looks_empty() && offer_.load(std::memory_order_relaxed) == nullptr;
    }
    /// The look that a worker must take before it sleeps: see Note [Sleeping].
    [[nodiscard]] bool surely_empty() const noexcept {
        if (offer_.load(std::memory_order_seq_cst) != nullptr) {
            return false;
        }
        lock_.wait_until_free();
        return ring_looks_empty();
    }

private:
    [[nodiscard]] bool ring_looks_empty() const noexcept { return size_.load(std::memory_order_relaxed) == 0; }
    void note_size() noexcept { size_.store(ring_.size(), std::memory_order_relaxed); }

    SpinLock lock_;
    std::atomic<std::size_t> size_{0};
    std::atomic<Operation*> offer_{nullptr};
    Ring<Operation*> ring_;
};

/// Highest priority first, and within one priority in push order. Not thread-safe.
class RankedOperations {
public:
    void reserve(std::size_t count) { heap_.reserve(count); }
    [[nodiscard]] bool empty() const noexcept { return heap_.empty(); }
    [[nodiscard]] std::size_t size() const noexcept { return heap_.size(); }
    [[nodiscard]] int top_priority() const noexcept { return heap_.empty() ? 0 : heap_.front().priority; }

    void push(Operation& operation, int priority) {
        heap_.push_back({priority, operation.seq, &operation});
        std::push_heap(heap_.begin(), heap_.end());
    }
    /// Index 0 is the best.
    Operation& take(std::size_t index = 0) noexcept {
        for (; index > 0; index = (index - 1) / 2) {  // Its ancestors move down, which keeps them in order.
            std::swap(heap_[index], heap_[(index - 1) / 2]);
        }
        Operation& operation = *heap_.front().operation;
        std::pop_heap(heap_.begin(), heap_.end());
        heap_.pop_back();
        return operation;
    }
    /// Looks only where the last few pushes can be: on the paths from the last leaves to the root.
    Operation* take_dependency(const Operation& step) noexcept {
        for (std::size_t back = 0; back < std::min(heap_.size(), tuning::help_candidates); ++back) {
            for (std::size_t place = heap_.size() - back; place > 0; place /= 2) {
                if (leads_to(*heap_[place - 1].operation, step)) {
                    return &take(place - 1);
                }
            }
        }
        return nullptr;
    }
    /// Every so often the oldest instead of the best, so that a low priority is not starved.
    Operation& take_fairly() noexcept {
        return (patience_ -= tuning::patience_cost(heap_.front().operation->is_nested())) > 0 ? take() : take_oldest();
    }
    /// For a caller that comes now and then. A very long queue refuses most calls, since finding the oldest visits all.
    Operation* take_oldest_if_due() noexcept {
        if (empty() || (patience_ -= tuning::patience_for(tuning::searched_at_once)) > 0) {
            return nullptr;
        }
        return &take_oldest();
    }

private:
    Operation& take_oldest() noexcept {
        patience_ = tuning::patience_for(heap_.size());
        const auto oldest = std::ranges::min_element(heap_, {}, &Entry::seq);
        return take(static_cast<std::size_t>(oldest - heap_.begin()));
    }

    struct Entry {
        int priority;
        std::uint64_t seq;
        Operation* operation;
        bool operator<(const Entry& other) const noexcept {
            return std::tie(priority, other.seq) < std::tie(other.priority, seq);
        }
    };
    std::vector<Entry> heap_;
    int patience_ = tuning::patience_for(0);
};

}  // namespace rwflow::detail
