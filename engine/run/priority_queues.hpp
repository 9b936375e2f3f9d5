// The ready operations whose priority is not 0: a heap for each worker.
//
// A worker puts what it makes ready into its own heap, and takes from the heap whose top priority is highest. Its own
// wins a tie. So workers meet at a lock only where one takes over the other's operation.
//
// Note [Priorities in use]
// A worker asks for the highest priority before every operation. `in_use_` spares it the look at every heap in a
// program that has none. The flag is set whenever a heap holds something, by the argument of Note [Sleeping]:
//
//     push                               forget_if_empty
//     A1 take the heap's lock            B1 clear the flag
//     A2 add the operation, unlock       B2 see each heap's lock free
//     A3 read the flag; set it if clear  B3 read that heap's top; set the flag if there is one
//
// Either A3 follows B1 and sees it, or B3 sees the operation. So each B1 that is wrong is followed by a store that sets
// the flag. The last look before a sleep is B2 and B3 too, so a worker never waits for another to set it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "engine/run/work_queue.hpp"

namespace rwflow::detail {

class alignas(2 * cache_line_bytes) PriorityQueues {
public:
    struct Top {
        int priority = 0;  // 0 if all heaps are empty.
        std::size_t heap = 0;
    };

    explicit PriorityQueues(std::size_t workers) : heaps_(workers) {}

    void reserve(std::size_t count) {
        for (Heap& heap : heaps_) {
            heap.ranked.reserve(count);
        }
    }

    /// The heap for an operation from a thread that has none. Such operations are spread evenly.
    [[nodiscard]] std::size_t any_heap(const Operation& operation) const noexcept {
        return ((operation.seq * 0x9e3779b97f4a7c15 >> 32U) * heaps_.size()) >> 32U;
    }
    void push(std::size_t index, Operation& operation) noexcept {
        change(heaps_[index], [&](RankedOperations& ranked) {
            ranked.push(operation, operation.priority);
            return nullptr;
        });
        note_use();
    }

    /// A hint, and so relaxed.
    [[nodiscard]] Top top(std::size_t own) const noexcept {
        return in_use_.load(std::memory_order_relaxed) ? compare_tops(own) : Top{};
    }
    /// Null if the heap has since run out of operations on that side of 0.
    Operation* pop(Top top) noexcept {
        return change(heaps_[top.heap], [&](RankedOperations& ranked) {
            return ranked.empty() || (top.priority > 0 && ranked.top_priority() < 0) ? nullptr : &ranked.take();
        });
    }
    /// The oldest of the first heap that has any, counting from `turn`. Callers advance that, so no heap is starved.
    Operation* pop_oldest(std::size_t turn) noexcept {
        for (std::size_t tried = 0; tried < heaps_.size(); ++tried) {
            if (Heap& heap = heaps_[(turn + tried) % heaps_.size()]; heap.top_priority() != 0) {
                return change(heap, [](auto& ranked) { return ranked.take_oldest_if_due(); });
            }
        }
        return nullptr;
    }
    Operation* take_dependency(std::size_t own, const Operation& step) noexcept {
        return heaps_[own].top_priority() == 0
                   ? nullptr
                   : change(heaps_[own], [&](RankedOperations& ranked) { return ranked.take_dependency(step); });
    }

    /// Call now and then, so that `top` becomes cheap again.
    void forget_if_empty() noexcept {
        if (in_use_.load(std::memory_order_relaxed) && compare_tops(0).priority == 0) {
            in_use_.store(false, std::memory_order_seq_cst);
            static_cast<void>(surely_empty());
        }
    }
    /// The look that a worker must take before it sleeps: see Note [Sleeping]. `top` then shows what it has found.
    [[nodiscard]] bool surely_empty() noexcept {
        const bool empty = std::ranges::all_of(heaps_, [](const Heap& heap) {
            heap.lock.wait_until_free();
            return heap.top_priority() == 0;
        });
        if (!empty) {
            note_use();
        }
        return empty;
    }

private:
    struct alignas(2 * cache_line_bytes) Heap {
        SpinLock lock;
        RankedOperations ranked;
        // All workers read the top, so it has a line of its own, and is written only when it changes.
        alignas(2 * cache_line_bytes) std::atomic<int> top{0};

        [[nodiscard]] int top_priority() const noexcept { return top.load(std::memory_order_relaxed); }
    };

    void note_use() noexcept {
        if (!in_use_.load(std::memory_order_seq_cst)) {
            in_use_.store(true, std::memory_order_seq_cst);
        }
    }

    template <class Change>
    static Operation* change(Heap& heap, Change&& apply) noexcept {
        const std::lock_guard guard{heap.lock};
        const int before = heap.ranked.top_priority();
        Operation* taken = apply(heap.ranked);
        if (heap.ranked.top_priority() != before) {
            heap.top.store(heap.ranked.top_priority(), std::memory_order_relaxed);
        }
        return taken;
    }

    // Each worker starts at its own heap, so that ties do not send all to the same one.
    [[gnu::noinline]] [[nodiscard]] Top compare_tops(std::size_t own) const noexcept {
        Top best;
        for (std::size_t turn = 0; turn < heaps_.size(); ++turn) {
            const std::size_t index = own + turn < heaps_.size() ? own + turn : own + turn - heaps_.size();
            const int priority = heaps_[index].top_priority();
            if (priority != 0 && (best.priority == 0 || priority > best.priority)) {
                best = {priority, index};
            }
        }
        return best;
    }

    std::vector<Heap> heaps_;
    std::atomic<bool> in_use_{false};
};

}  // namespace rwflow::detail
