// The one lock of a storage, which guards its budgets, its GPUs' blocks and its residencies. An operation whose data is
// in place on the host does not take it.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "engine/base/scope_exit.hpp"
#include "storage/residency/staging.hpp"

namespace rwflow::detail {

using StorageLock = std::unique_lock<std::mutex>;

/// This lock comes before all of the engine's. Neither a pool nor any code of the user's is called under it.
class alignas(cache_line_bytes) StorageMutex {
public:
    explicit StorageMutex(Core& core) noexcept : core_{core} {}

    [[nodiscard]] StorageLock take() { return StorageLock{mutex_}; }
    /// Grows in a forked child, which thus forgets what other threads were doing.
    [[nodiscard]] std::uint64_t generation() const noexcept { return generation_; }

    /// Operations on parts of one buffer, and its readers, run together; one at a time allocates or copies for it.
    /// That thread calls `work` without the lock, and the buffer is busy meanwhile.
    template <class Work>
    void while_busy(StorageLock& lock, BufferState& buffer, Work&& work) {
        buffer.residency().busy_in = generation_;
        lock.unlock();
        const ScopeExit done{[&] {
            lock.lock();
            buffer.residency().busy_in = 0;
            not_busy_.notify_all();
        }};
        work();
    }
    [[nodiscard]] bool is_busy(const Residency& residency) const noexcept { return residency.busy_in == generation_; }
    /// Sleeps until some buffer is no longer busy.
    void wait(StorageLock& lock) { not_busy_.wait(lock); }
    /// Once this returns, no copy of a buffer that the operation writes is about to be listed.
    void wait_until_not_busy(StorageLock& lock, const Staging& staging) {
        not_busy_.wait(lock, [&] {
            return std::ranges::none_of(staging.uses, [&](const BufferUse& use) {
                return use.mode != AccessMode::read && is_busy(use.residency());
            });
        });
    }

    /// Sleeps on a signal that is raised under the lock, and lowers it again.
    void sleep(StorageLock& lock, Signal& signal) {
        lock.unlock();
        try {
            core_.waiting.sleep(signal, never);
        } catch (const std::exception&) {  // No thread can substitute, but the signal is listed.
            signal.sleep();
        }
        lock.lock();
        signal.lower();
    }

    void lock_for_fork() noexcept { mutex_.lock(); }
    void unlock_after_fork() noexcept { mutex_.unlock(); }
    void recover_in_child() noexcept {
        std::construct_at(&not_busy_);  // The old condition variable may count waiters that are gone.
        ++generation_;
    }

private:
    std::mutex mutex_;
    std::condition_variable not_busy_;
    std::uint64_t generation_ = 1;
    Core& core_;
};

}  // namespace rwflow::detail
