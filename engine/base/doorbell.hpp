// Lets a thread sleep until there may be something new for it. Ringing takes no lock while nobody sleeps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "engine/base/deadline.hpp"

namespace rwflow::detail {

// Sequentially consistent: either the ringer sees the sleeper, or the sleeper sees the ring.
class Doorbell {
public:
    void ring() noexcept {
        if (!rung_.exchange(true) && sleepers_.load() != 0) {
            const std::lock_guard guard{mutex_};
            changed_.notify_all();
        }
    }
    /// Whether it has rung since the last call. The caller then sees what came before each of those rings.
    bool answer() noexcept { return rung_.load() && rung_.exchange(false); }

    /// Returns once it has rung, or at the deadline.
    void sleep(Deadline deadline) noexcept {
        std::unique_lock lock{mutex_};
        ++sleepers_;
        const auto rung = [&] { return rung_.load(); };
        if (deadline == never) {
            changed_.wait(lock, rung);
        } else {
            changed_.wait_until(lock, deadline, rung);
        }
        --sleepers_;
    }

private:
    std::atomic<bool> rung_{false};
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable changed_;
};

}  // namespace rwflow::detail
