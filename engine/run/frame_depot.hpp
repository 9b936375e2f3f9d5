// The unused frames of coroutines that no thread's cache holds. A frame may end on another thread than it began on,
// so without a depot one thread would keep allocating and another keep freeing.
#pragma once

#include <rwflow/detail/strand.hpp>

#include "engine/base/spin_lock.hpp"

namespace rwflow::detail {

/// Any thread may use it.
class alignas(2 * cache_line_bytes) FrameDepot {
public:
    FrameDepot() = default;
    FrameDepot(const FrameDepot&) = delete;
    FrameDepot& operator=(const FrameDepot&) = delete;
    ~FrameDepot() { clear(spare_); }

    /// A frame of a class that the cache has run out of. The cache gets some more.
    [[nodiscard]] void* refill(FrameCache& cache, std::size_t index);
    /// Leaves the cache only a few frames of each size.
    void take_surplus(FrameCache& cache) noexcept;
    static void clear(FrameCache& cache) noexcept;

    /// From the heap.
    [[nodiscard]] static void* allocate(std::size_t size_bytes);

private:
    SpinLock lock_;  // A leaf. Guards both below.
    std::size_t held_bytes_ = 0;
    FrameCache spare_;
};

}  // namespace rwflow::detail
