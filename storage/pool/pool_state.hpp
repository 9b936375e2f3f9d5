// What is behind a `Pool`: the arena under one lock, the threads' caches, and the count of live bytes.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <rwflow/pool.hpp>
#include <vector>

#include "engine/os/fork.hpp"
#include "storage/pool/arena.hpp"
#include "storage/pool/thread_cache.hpp"

namespace rwflow::detail {

class PoolState final : os::ForkParticipant {
public:
    PoolState(std::shared_ptr<MemoryResource> resource, const PoolOptions& options);
    ~PoolState();

    /// The calling thread's cache, if it is at hand and needs no more than `pop` and `push`.
    [[nodiscard]] ThreadCache* quick_cache() const noexcept {
        ThreadCache* cache = recent_cache;
        // Relaxed: see `ThreadCache::pool`.
        return cache != nullptr && cache->pool.load(std::memory_order_relaxed) == quick_tag_ ? cache : nullptr;
    }

    /// These serve every case, also that of a quick cache.
    void* allocate(std::size_t size_bytes, std::size_t alignment_bytes);
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept;

    void trim() noexcept;
    [[nodiscard]] PoolStatistics statistics() noexcept;
    [[nodiscard]] const PoolOptions& options() const noexcept { return options_; }

private:
    void* allocate_unpooled(std::size_t size_bytes, std::size_t alignment_bytes);
    void release_unpooled(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept;
    ThreadCache* cache_of_this_thread() noexcept;

    void lock_for_fork() noexcept override;
    void unlock_after_fork() noexcept override;

    // The rest need `mutex_`.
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

    /// What a cache's `pool` must equal for it to be quick: this, or else an address that is no pool's.
    const void* quick_tag_ = nullptr;
    const std::shared_ptr<MemoryResource> resource_;
    const PoolOptions options_;
    const std::size_t limit_bytes_;
    const Poisoner poisoner_;
    const bool can_fence_all_;

    /// Only the resource is called under it.
    alignas(cache_line_bytes) std::mutex mutex_;
    Arena arena_;
    std::vector<std::shared_ptr<ThreadCache>> caches_;
    std::size_t charged_bytes_ = 0;  // See Note [Credit].
    std::size_t peak_live_bytes_ = 0;
    std::uint64_t hits_ = 0;
    std::uint64_t misses_ = 0;
    int forking_process_ = 0;
};

}  // namespace rwflow::detail
