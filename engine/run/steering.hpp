// Keeps workers near their homes and off each other's CPU, without binding them there.
#pragma once

#include <atomic>
#include <vector>

#include "engine/base/cpu.hpp"
#include "engine/topology/placement.hpp"

namespace rwflow::detail {

// Note [Steering]
// While the pusher runs, the kernel may well wake two workers on one CPU, and that even suits the pusher. But
// once it waits, its CPU can stay idle for ten milliseconds and more before the kernel parts them. So when a
// waiter goes to sleep, a worker that shares its CPU with another moves itself to a free home: it binds itself
// there and at once lets go, between two operations, so that no thread of the user's inherits the binding.
//
// Everything here is a hint, and relaxed.
class Steering {
public:
    /// One worker's part. Only its thread touches it.
    struct Seat {
        int worker = -1;  // -1: a spare thread, which is not steered.
        int cpu = -1;     // Where it is counted, if anywhere.
        unsigned epoch = 0;
    };

    explicit Steering(const Placement& placement);

    void waiter_sleeps() noexcept {
        sleeping_waiters_.fetch_add(1, std::memory_order_relaxed);
        epoch_.fetch_add(1, std::memory_order_relaxed);
    }
    void waiter_wakes() noexcept { sleeping_waiters_.fetch_sub(1, std::memory_order_relaxed); }

    void start(Seat& seat) noexcept;
    void between_operations(Seat& seat) noexcept {
        if (seat.epoch != epoch_.load(std::memory_order_relaxed)) [[unlikely]] {
            sit(seat);
        }
    }
    /// After sleeping, and before it.
    void sit(Seat& seat) noexcept;
    void leave(Seat& seat) noexcept;

private:
    const Placement& placement_;
    std::vector<std::atomic<int>> workers_on_;  // By OS index; empty if there is nothing to steer.
    alignas(2 * cache_line_bytes) std::atomic<unsigned> epoch_{0};
    std::atomic<int> sleeping_waiters_{0};
};

}  // namespace rwflow::detail
