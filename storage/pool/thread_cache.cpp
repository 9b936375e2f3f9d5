#include "storage/pool/thread_cache.hpp"

#include <algorithm>
#include <new>
#include <vector>

namespace rwflow::detail {
namespace {

struct OwnCaches;
// Plain values, which destructors of other thread-local objects may still read.
constinit thread_local OwnCaches* own_caches = nullptr;
constinit thread_local bool exiting = false;

// See Note [Who outlives whom].
struct OwnCaches {
    OwnCaches() noexcept { own_caches = this; }
    OwnCaches(const OwnCaches&) = delete;
    OwnCaches& operator=(const OwnCaches&) = delete;
    ~OwnCaches() {
        exiting = true;
        own_caches = nullptr;
        for (const auto& cache : list) {
            cache->thread.store(0, std::memory_order_relaxed);        // See `ThreadCache::thread`.
            cache->abandoned.store(true, std::memory_order_release);  // Shows its next thread what this one did.
        }
    }

    std::vector<std::shared_ptr<ThreadCache>> list;
};

}  // namespace

ThreadCache::ThreadCache(const PoolState* owner) noexcept : pool{owner} {
    for (std::size_t size_class = 0; size_class < class_count; ++size_class) {
        bins[size_class].capacity =
            static_cast<std::uint32_t>(std::clamp<std::size_t>(blocks_in_slab(size_class), 2, Bin::max_blocks));
    }
}

std::size_t ThreadCache::held_bytes(std::size_t first_class) const noexcept {
    std::size_t total = 0;
    for (std::size_t size_class = first_class; size_class < class_count; ++size_class) {
        total += bins[size_class].count.get() * class_bytes(size_class);
    }
    return total;
}

ThreadCache* find_own_cache(const PoolState* pool) noexcept {
    if (own_caches != nullptr) {
        for (const auto& cache : own_caches->list) {
            if (cache->pool.load(std::memory_order_relaxed) == pool) {  // See `ThreadCache::pool`.
                return cache.get();
            }
        }
    }
    return nullptr;
}

bool make_room_for_cache() noexcept try {
    if (exiting) {
        return false;
    }
    thread_local OwnCaches caches;
    // Relaxed: the reference count orders the cache's destruction.
    std::erase_if(caches.list,
                  [](const auto& cache) { return cache->pool.load(std::memory_order_relaxed) == nullptr; });
    caches.list.reserve(caches.list.size() + 1);
    return true;
} catch (const std::bad_alloc&) {
    return false;
}

void own_cache(std::shared_ptr<ThreadCache> cache) noexcept {
    cache->thread.store(thread_identity(), std::memory_order_relaxed);  // See `ThreadCache::thread`.
    own_caches->list.push_back(std::move(cache));
}

}  // namespace rwflow::detail
