#include "storage/pool/thread_cache.hpp"

#include <algorithm>

namespace rwflow::detail {
namespace {

constinit std::atomic<std::uint64_t> numbered_threads{0};

}  // namespace

ThreadCache::ThreadCache() noexcept {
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

void ThreadCache::take_over(bool quick) noexcept {
    if (thread_number == 0) {
        thread_number = numbered_threads.fetch_add(1, std::memory_order_relaxed) + 1;
    }
    // Acquire sees what its last thread did before `leave`. All else that it did was under the lock.
    static_cast<void>(busy.load(std::memory_order_acquire));
    thread.store(thread_number, std::memory_order_relaxed);
    quick_thread.store(quick ? thread_number : nobody, std::memory_order_relaxed);
    mark = os::mark_this_thread();
}

void ThreadCache::abandon() noexcept {
    thread.store(nobody, std::memory_order_relaxed);
    quick_thread.store(nobody, std::memory_order_relaxed);
}

bool ThreadCache::is_abandoned() const noexcept {
    return thread.load(std::memory_order_relaxed) == nobody || os::has_exited(mark);
}

}  // namespace rwflow::detail
