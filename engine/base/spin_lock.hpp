// A lock for sections of a few dozen nanoseconds. Unlocking is a plain store.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "engine/base/cpu.hpp"

namespace rwflow::detail {

class SpinLock {
public:
    // Sequentially consistent, not just acquire: see Note [Sleeping].
    bool try_lock() noexcept { return !held_.exchange(true, std::memory_order_seq_cst); }
    void lock() noexcept {
        while (!try_lock())
            [[unlikely]] { wait_until_free(); }
    }
    void unlock() noexcept { held_.store(false, std::memory_order_release); }

    /// Returns after seeing the lock free, and so everything that earlier holders wrote.
    [[gnu::noinline]] void wait_until_free() const noexcept {
        for (unsigned turn = 0; held_.load(std::memory_order_seq_cst); ++turn) {
            if (turn < 32) {
                relax();
            } else if (turn < 96) {
                std::this_thread::yield();  // The holder may have been preempted.
            } else {
                std::this_thread::sleep_for(std::chrono::microseconds{50});  // It may have a lower priority.
            }
        }
    }

private:
    std::atomic<bool> held_{false};
};

}  // namespace rwflow::detail
