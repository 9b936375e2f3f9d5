#include "storage/pool/pool_state.hpp"

#include <algorithm>
#include <new>
#include <thread>

#include "engine/base/process.hpp"

namespace rwflow::detail {
namespace {

// No machine has more, and sums and small multiples of such sizes do not overflow.
constexpr std::size_t max_block_bytes = SIZE_MAX / 32;
constexpr std::size_t first_class_above_slab = class_of(tuning::slab_bytes + 1, 1);

}  // namespace

PoolState::PoolState(std::shared_ptr<MemoryResource> resource, const PoolOptions& options)
    : resource_{std::move(resource)},
      options_{options},
      limit_bytes_{options.limit_bytes != 0 ? options.limit_bytes : SIZE_MAX},
      poisoner_{resource_->host_accessible()},
      can_fence_all_{os::can_fence_all_threads()},
      arena_{*resource_, limit_bytes_} {
    join_forks();
}

PoolState::~PoolState() { leave_forks(); }

void* PoolState::allocate(std::size_t size_bytes, std::size_t alignment_bytes) {
    if (size_bytes > max_block_bytes) {
        return nullptr;
    }
    if (!options_.pooled) {
        return allocate_unpooled(size_bytes, alignment_bytes);
    }
    const unsigned node = arena_.heap().current_node();
    const std::size_t size_class = class_of(size_bytes, alignment_bytes);
    ThreadCache* cache = size_class != no_class ? cache_of_this_thread() : nullptr;
    void* block = nullptr;
    if (cache != nullptr) {
        if ((can_fence_all_ ? cache->enter<false>() : cache->enter<true>()) && cache->node == node) {
            block = cache->pop(size_class, size_bytes);
        }
        cache->leave();
    }
    if (block == nullptr) {
        const std::lock_guard guard{mutex_};
        block = allocate_locked(cache, size_bytes, alignment_bytes, node);
    }
    if (block != nullptr) {
        poisoner_.allow(block, size_bytes);
    }
    return block;
}

void PoolState::release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept {
    if (block == nullptr) {
        return;
    }
    if (!options_.pooled) {
        return release_unpooled(block, size_bytes, alignment_bytes);
    }
    const std::size_t size_class = class_of(size_bytes, alignment_bytes);
    poisoner_.forbid(block, round_up(size_bytes, 16));
    ThreadCache* cache = size_class != no_class ? cache_of_this_thread() : nullptr;
    if (cache != nullptr) {
        const bool kept = (can_fence_all_ ? cache->enter<false>() : cache->enter<true>()) &&
                          cache->push(size_class, block, size_bytes);
        cache->leave();
        if (kept) {
            return;
        }
    }
    const std::lock_guard guard{mutex_};
    release_locked(cache, block, size_bytes, size_class);
}

void* PoolState::allocate_unpooled(std::size_t size_bytes, std::size_t alignment_bytes) {
    // Under the lock, so that a request which the resource refuses never counts against another.
    const std::lock_guard guard{mutex_};
    void* block = nullptr;
    try {
        if (fits_limit(size_bytes)) {
            block = allocate_aligned(*resource_, std::max<std::size_t>(size_bytes, 1), alignment_bytes);
        }
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
    if (block != nullptr) {
        charged_bytes_ += size_bytes;
        peak_live_bytes_ = std::max(peak_live_bytes_, charged_bytes_);
        ++misses_;
    }
    return block;
}

void PoolState::release_unpooled(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept {
    resource_->release(block, std::max<std::size_t>(size_bytes, 1), alignment_bytes);
    const std::lock_guard guard{mutex_};
    if (size_bytes > charged_bytes_) {
        die_of_bad_release(block);
    }
    charged_bytes_ -= size_bytes;
}

// With the memory orders of `quick_cache`.
ThreadCache* PoolState::cache_in_slot() const noexcept {
    ThreadCache* cache = slots_[thread_number % slot_count].load(std::memory_order_acquire);
    return cache != nullptr && cache->thread.load(std::memory_order_relaxed) == thread_number ? cache : nullptr;
}

ThreadCache* PoolState::find_own_cache() const noexcept {
    if (ThreadCache* cache = cache_in_slot()) {
        return cache;
    }
    const auto own = std::find_if(caches_.begin(), caches_.end(), [](const auto& each) {
        return each->thread.load(std::memory_order_relaxed) == thread_number;
    });
    return own != caches_.end() ? own->get() : nullptr;
}

// Null if the thread cannot have one.
ThreadCache* PoolState::cache_of_this_thread() noexcept try {
    if (ThreadCache* cache = cache_in_slot()) {
        return cache;
    }
    const std::lock_guard guard{mutex_};
    ThreadCache* cache = find_own_cache();
    if (cache == nullptr) {
        // Newest first: threads that come and go are usually younger than those that stay.
        const auto left =
            std::find_if(caches_.rbegin(), caches_.rend(), [](const auto& each) { return each->is_abandoned(); });
        if (left != caches_.rend()) {
            cache = left->get();
        } else {
            cache = caches_.emplace_back(std::make_unique<ThreadCache>()).get();
            cache->node = arena_.heap().current_node();
        }
        cache->take_over(can_fence_all_ && !poisoner_.active() && arena_.heap().nodes() == 1);
    }
    // Release shows a finished cache to the threads that share the slot.
    slots_[thread_number % slot_count].store(cache, std::memory_order_release);
    return cache;
} catch (const std::bad_alloc&) {
    return nullptr;
}

void* PoolState::allocate_locked(ThreadCache* cache, std::size_t size_bytes, std::size_t alignment_bytes,
                                 unsigned node) {
    const std::size_t size_class = class_of(size_bytes, alignment_bytes);
    if (cache != nullptr) {
        settle(*cache);
        if (std::exchange(cache->node, node) != node) {
            flush_from(*cache, 0);
            cache->home_bytes = 0;
        } else if (size_class >= first_class_above_slab &&
                   cache->held_bytes(first_class_above_slab) > tuning::thread_slack_bytes) {
            flush_from(*cache, first_class_above_slab);
        }
    }
    if (!fits_limit(size_bytes)) {
        return nullptr;
    }

    ThreadCache::Bin* bin = cache != nullptr ? &cache->bins[size_class] : nullptr;
    void* block = nullptr;
    if (bin != nullptr && bin->count.get() != 0) {  // Only credit was missing.
        bin->count.set(bin->count.get() - 1);
        block = bin->blocks[bin->count.get()];
        ++hits_;
    } else if (block = take(size_bytes, alignment_bytes, node); block == nullptr) {
        return nullptr;
    }
    charged_bytes_ += size_bytes;
    const std::size_t live = charged_bytes_ > peak_live_bytes_ ? live_bytes() : charged_bytes_;
    peak_live_bytes_ = std::max(peak_live_bytes_, live);

    if (bin != nullptr) {
        for (std::uint32_t count = bin->count.get(), wanted = count == 0 ? bin->capacity / 2 : 0; count < wanted;) {
            if (bin->blocks[count] = arena_.take_from_slab(size_class, node); bin->blocks[count] == nullptr) {
                break;
            }
            bin->count.set(++count);
        }
        // No more than leads up to the peak, so that a new peak is seen here.
        const std::size_t credit =
            std::min({tuning::thread_slack_bytes / 2, peak_live_bytes_ - live, (limit_bytes_ - charged_bytes_) / 2});
        cache->credit_bytes.set(credit);
        charged_bytes_ += credit;
    } else if (charged_bytes_ > peak_live_bytes_) {
        if (ThreadCache* own = find_own_cache()) {
            settle(*own);  // For the same reason.
        }
    }
    return block;
}

void* PoolState::take(std::size_t size_bytes, std::size_t alignment_bytes, unsigned node) {
    Heap& heap = arena_.heap();
    const std::uint64_t growths = heap.growths();
    void* block = arena_.take(size_bytes, alignment_bytes, node, false);
    if (block == nullptr) {
        flush_all_caches();
        heap.trim();
        block = arena_.take(size_bytes, alignment_bytes, node, true);
        if (block == nullptr) {
            return nullptr;
        }
    }
    if (heap.growths() == growths) {
        ++hits_;
        return block;
    }
    ++misses_;
    if (heap.over_limit()) {
        flush_all_caches();
        heap.shrink_to_limit();
    }
    heap.note_footprint();
    return block;
}

void PoolState::release_locked(ThreadCache* cache, void* block, std::size_t size_bytes,
                               std::size_t size_class) noexcept {
    Range& range = arena_.range_of(block, size_class);
    if (size_class == no_class && range.requested_bytes != size_bytes) {
        die_of_bad_release(block);
    }
    const Segment& segment = *range.segment;
    if (cache == nullptr || segment.zone->node != cache->node || segment.inherited || arena_.heap().over_limit()) {
        charged_bytes_ -= size_bytes;
        return arena_.give(range, block);
    }

    ThreadCache::Bin& bin = cache->bins[size_class];
    if (std::count(bin.blocks.begin(), bin.blocks.begin() + bin.count.get(), block) != 0) {
        die_of_bad_release(block);
    }
    cache->home_start = segment.start;
    cache->home_bytes = segment.size_bytes;
    if (cache->credit_bytes.get() + size_bytes > tuning::thread_slack_bytes) {
        settle(*cache);
        flush_from(*cache, first_class_above_slab);
    }
    if (bin.count.get() == bin.capacity) {
        flush(*cache, size_class, bin.capacity / 2);
    }
    cache->push(size_class, block, size_bytes);
}

// See Note [Credit].
bool PoolState::fits_limit(std::size_t size_bytes) noexcept {
    if (size_bytes > limit_bytes_ - charged_bytes_ && size_bytes <= limit_bytes_ && live_bytes() != charged_bytes_) {
        claim_caches();
        for (const auto& cache : caches_) {
            settle(*cache);
        }
        unclaim_caches();
    }
    return size_bytes <= limit_bytes_ - charged_bytes_;
}

std::size_t PoolState::live_bytes() const noexcept {
    std::size_t live = charged_bytes_;
    for (const auto& cache : caches_) {
        live -= std::min(live, cache->credit_bytes.get());  // Credit that moves meanwhile may be seen twice.
    }
    return live;
}

void PoolState::settle(ThreadCache& cache) noexcept {
    charged_bytes_ -= cache.credit_bytes.get();
    cache.credit_bytes.set(0);
}

// Keeps the blocks that were released last.
void PoolState::flush(ThreadCache& cache, std::size_t size_class, std::uint32_t keep) noexcept {
    ThreadCache::Bin& bin = cache.bins[size_class];
    const std::uint32_t count = bin.count.get();
    if (count > keep) {
        for (std::uint32_t i = 0; i < count - keep; ++i) {
            arena_.give(arena_.range_of(bin.blocks[i], size_class), bin.blocks[i]);
        }
        std::copy_n(bin.blocks.begin() + (count - keep), keep, bin.blocks.begin());
        bin.count.set(keep);
    }
}

void PoolState::flush_from(ThreadCache& cache, std::size_t first_class) noexcept {
    for (std::size_t size_class = first_class; size_class < class_count; ++size_class) {
        flush(cache, size_class, 0);
    }
}

void PoolState::flush_all_caches() noexcept {
    claim_caches();
    for (const auto& cache : caches_) {
        flush_from(*cache, 0);
        cache->home_bytes = 0;
    }
    unclaim_caches();
}

// See Note [Reaching a cache], which also gives the memory orders.
void PoolState::claim_caches() noexcept {
    for (const auto& cache : caches_) {
        cache->claimed.store(true, std::memory_order_seq_cst);
    }
    if (can_fence_all_ && caches_.size() > (find_own_cache() != nullptr ? 1U : 0U)) {
        os::fence_all_threads();
    }
    for (const auto& cache : caches_) {
        for (unsigned turn = 0; cache->busy.load(std::memory_order_seq_cst); ++turn) {
            // Its thread was preempted, and may have a lower priority.
            turn < 64 ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds{50});
        }
    }
}

void PoolState::unclaim_caches() noexcept {
    for (const auto& cache : caches_) {
        cache->claimed.store(false, std::memory_order_release);  // Shows its thread what the claimer did.
    }
}

void PoolState::trim() noexcept {
    const std::lock_guard guard{mutex_};
    flush_all_caches();
    arena_.heap().trim();
}

PoolStatistics PoolState::statistics(bool with_fragmentation) noexcept {
    const std::lock_guard guard{mutex_};
    PoolStatistics result{.live_bytes = live_bytes(), .hits = hits_, .misses = misses_};
    result.peak_live_bytes = peak_live_bytes_ = std::max(peak_live_bytes_, result.live_bytes);
    if (!options_.pooled) {
        result.footprint_bytes = result.live_bytes;
        result.peak_footprint_bytes = result.high_water_bytes = result.peak_live_bytes;
        return result;
    }
    for (const auto& cache : caches_) {
        result.cached_bytes += cache->held_bytes();
        result.hits += cache->hits.get();
    }
    arena_.heap().report(result, with_fragmentation);
    return result;
}

void PoolState::lock_for_fork() noexcept {
    mutex_.lock();
    claim_caches();
    forking_process_ = os::process_id();
}

// The child recovers here, because newer participants may use the pool in their `recover_in_child`.
void PoolState::unlock_after_fork() noexcept {
    if (os::process_id() != forking_process_) {
        arena_.disown_segments();
        const ThreadCache* own = find_own_cache();
        for (const auto& cache : caches_) {
            // Relaxed: there is no other thread. One may have been on its way out of `enter`.
            cache->busy.store(false, std::memory_order_relaxed);
            if (cache.get() == own) {
                cache->mark = os::mark_this_thread();  // The kernel knows it by another number here.
            } else {
                cache->abandon();
            }
            flush_from(*cache, 0);
            cache->home_bytes = 0;
        }
    }
    unclaim_caches();
    mutex_.unlock();
}

}  // namespace rwflow::detail
