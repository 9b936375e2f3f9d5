// What is behind a `Pool`: the arena under one lock, the threads' caches, and the count of live bytes.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <rwflow/pool.hpp>
#include <vector>

#include "engine/base/fork.hpp"
#include "storage/pool/arena.hpp"
#include "storage/pool/contract.hpp"
#include "storage/pool/thread_cache.hpp"

namespace rwflow::detail {

class PoolState final : os::ForkParticipant {
public:
    PoolState(std::shared_ptr<MemoryResource> resource, const PoolOptions& options);
    ~PoolState() override;

    /// The calling thread's cache, if it is at hand and needs no more than `pop` and `push`.
    [[nodiscard]] ThreadCache* quick_cache() const noexcept {
        const std::uint64_t self = thread_number;
        // Acquire, because another thread may have made the cache. Relaxed: see `ThreadCache::thread`.
        ThreadCache* cache = slots_[self % slot_count].load(std::memory_order_acquire);
        return cache != nullptr && cache->quick_thread.load(std::memory_order_relaxed) == self ? cache : nullptr;
    }

    /// These serve every case, also that of a quick cache.
    void* allocate(std::size_t size_bytes, std::size_t alignment_bytes);
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept;

    void trim() noexcept;
    /// The fragmentation takes a walk over all ranges.
    [[nodiscard]] PoolStatistics statistics(bool with_fragmentation = true) noexcept;
    [[nodiscard]] const PoolOptions& options() const noexcept { return options_; }

private:
    static constexpr std::size_t slot_count = 1024;

    void* allocate_unpooled(std::size_t size_bytes, std::size_t alignment_bytes);
    void release_unpooled(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept;
    [[nodiscard]] ThreadCache* cache_in_slot() const noexcept;
    ThreadCache* cache_of_this_thread() noexcept;

    void lock_for_fork() noexcept override;
    void unlock_after_fork() noexcept override;

    // The rest need `mutex_`.
    [[nodiscard]] ThreadCache* find_own_cache() const noexcept;
    void* allocate_locked(ThreadCache* cache, std::size_t size_bytes, std::size_t alignment_bytes, unsigned node);
    void* take(std::size_t size_bytes, std::size_t alignment_bytes, unsigned node);
    void release_locked(ThreadCache* cache, void* block, std::size_t size_bytes, std::size_t size_class) noexcept;
    bool fits_limit(std::size_t size_bytes) noexcept;
    [[nodiscard]] std::size_t live_bytes() const noexcept;
    void settle(ThreadCache& cache) noexcept;
    void flush(ThreadCache& cache, std::size_t size_class, std::uint32_t keep) noexcept;
    void flush_from(ThreadCache& cache, std::size_t first_class) noexcept;
    void flush_all_caches() noexcept;
    void claim_caches() noexcept;
    void unclaim_caches() noexcept;

    /// By thread number. Threads that share a slot take it from each other, under the lock.
    std::array<std::atomic<ThreadCache*>, slot_count> slots_{};
    const std::shared_ptr<MemoryResource> resource_;
    const PoolOptions options_;
    const std::size_t limit_bytes_;
    const Poisoner poisoner_;
    const bool can_fence_all_;

    alignas(cache_line_bytes) PoolMutex mutex_;
    PoolArena arena_;
    std::vector<std::unique_ptr<ThreadCache>> caches_;
    std::size_t charged_bytes_ = 0;  // See Note [Credit].
    std::size_t peak_live_bytes_ = 0;
    std::uint64_t hits_ = 0;
    std::uint64_t misses_ = 0;
    int forking_process_ = 0;
};

}  // namespace rwflow::detail
