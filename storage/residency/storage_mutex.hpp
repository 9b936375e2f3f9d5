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
        while_busy(lock, buffer, buffer, work);
    }
    template <class Work>
    void while_busy(StorageLock& lock, BufferState& first, BufferState& second, Work&& work) {
        first.residency().busy_in = second.residency().busy_in = generation_;
        lock.unlock();
        const ScopeExit done{[&] {
            lock.lock();
            first.residency().busy_in = second.residency().busy_in = 0;
            not_busy_.notify_all();
        }};
        work();
    }
    /// Calls `work` under the lock, which it may let go of. Writers of the unit and its relatives wait meanwhile.
    template <class Work>
    void while_loading_early(const Residency& unit, Work&& work) {
        loading_early_.push_back(&unit);
        const ScopeExit done{[&] {
            loading_early_.erase(std::ranges::find(loading_early_, &unit));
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
                return use.mode != AccessMode::read && (is_busy(use.residency()) || is_loaded_early(use.residency()));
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
        loading_early_.clear();
        ++generation_;
    }

private:
    [[nodiscard]] bool is_loaded_early(const Residency& unit) const noexcept {
        return std::ranges::any_of(loading_early_, [&](const Residency* other) {
            return &other->whole() == &unit.whole() && other->region().overlaps(unit.region());
        });
    }

    std::mutex mutex_;
    std::condition_variable not_busy_;
    std::uint64_t generation_ = 1;
    std::vector<const Residency*> loading_early_;
    Core& core_;
};

/// Keeps a unit that no operation keeps, while the lock is let go. It is false if the buffer is being destroyed.
class KeptUnit {
public:
    KeptUnit(StorageLock& lock, BufferState& unit) noexcept
        : lock_{lock},
          whole_{unit.residency().whole().residency().weak_from_this().lock()},
          segment_{whole_ != nullptr ? unit.residency().share_if_segment() : nullptr} {}
    KeptUnit(const KeptUnit&) = delete;
    KeptUnit& operator=(const KeptUnit&) = delete;
    ~KeptUnit() {
        if (whole_ != nullptr) {
            segment_.reset();
            lock_.unlock();  // The residency's end takes the lock.
            whole_.reset();
            lock_.lock();
        }
    }

    explicit operator bool() const noexcept { return whole_ != nullptr; }

private:
    StorageLock& lock_;
    std::shared_ptr<Residency> whole_;
    std::shared_ptr<Residency> segment_;
};

}  // namespace rwflow::detail
