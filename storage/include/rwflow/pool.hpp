// Keeps freed memory for reuse, within a limit.
//
//     rwflow::Pool pool{rwflow::host_memory(), {.limit_bytes = 1 << 30}};
//     void* block = pool.allocate(1 << 20, 64);
//     pool.release(block, 1 << 20, 64);
//     std::pmr::vector<float> numbers(1000, &pool.as_pmr());
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <new>
#include <rwflow/detail/fwd.hpp>
#include <rwflow/memory_resource.hpp>
#include <string>

namespace rwflow {

namespace detail {
class PoolState;
}

/// An allocation that the limit or the resource refused.
class RWFLOW_API OutOfMemory : public std::bad_alloc {
public:
    OutOfMemory(const std::string& message, std::size_t requested_bytes, std::size_t limit_bytes);
    // No moves, so that `what` always has its text.
    OutOfMemory(const OutOfMemory&) noexcept = default;
    OutOfMemory& operator=(const OutOfMemory&) noexcept = default;

    [[nodiscard]] const char* what() const noexcept override;
    [[nodiscard]] std::size_t requested_bytes() const noexcept { return requested_bytes_; }
    /// 0 if there is no limit.
    [[nodiscard]] std::size_t limit_bytes() const noexcept { return limit_bytes_; }

private:
    std::shared_ptr<const std::string> message_;
    std::size_t requested_bytes_;
    std::size_t limit_bytes_;
};

struct PoolOptions {
    /// The most that may be live at once, counted as requested; 0 for no limit. Rounding and fragmentation
    /// never count against it. The pool gives up cached memory to keep its footprint within it too.
    std::size_t limit_bytes = 0;
    /// False: each allocation and each release is one call of the resource. The limit and the statistics remain.
    bool pooled = true;
};

/// Exact while no other thread uses the pool, except where noted.
struct PoolStatistics {
    /// Allocated and not released, counted as requested.
    std::size_t live_bytes = 0;
    /// Exact with one thread. Each further one can put it off by 2 MiB, but never above the limit.
    std::size_t peak_live_bytes = 0;
    /// Free, and kept for reuse.
    std::size_t cached_bytes = 0;
    /// The memory that the pool holds: live, cached, and lost to rounding.
    std::size_t footprint_bytes = 0;
    std::size_t peak_footprint_bytes = 0;
    /// The most address space that blocks were spread over, with the gaps between them.
    std::size_t high_water_bytes = 0;
    /// Allocations that were served from memory which the pool held, and those that needed more.
    std::uint64_t hits = 0;
    std::uint64_t misses = 0;
    /// From 0 to 1: the share of the free ranges' bytes that lies outside the largest of them.
    double fragmentation = 0;
};

/// An allocator that never reads or writes the memory which it manages, so that can be a device's.
///
/// Any thread may call any member, and a block may be released by another thread than allocated it.
/// A forked child may go on using the pool.
class RWFLOW_API Pool {
public:
    static constexpr std::size_t max_alignment_bytes = std::size_t{2} << 20;

    /// @throws std::invalid_argument  if `resource` is null.
    explicit Pool(std::shared_ptr<MemoryResource> resource = host_memory(), const PoolOptions& options = {});
    Pool(const Pool&) = delete;
    Pool& operator=(const Pool&) = delete;
    /// Returns all memory to the resource, live blocks included. With `pooled = false` those are leaked.
    ~Pool();

    /// Returns null if the live bytes would pass the limit, or if the resource has no room even after the
    /// pool has given back its cache. A size of zero gives a block of its own, to be released like any other.
    /// Exceptions of the resource other than `std::bad_alloc` pass through.
    /// @throws std::invalid_argument  unless the alignment is a power of two up to `max_alignment_bytes`.
    [[nodiscard]] void* try_allocate(std::size_t size_bytes, std::size_t alignment_bytes = alignof(std::max_align_t));
    /// @throws OutOfMemory  where `try_allocate` returns null.
    [[nodiscard]] void* allocate(std::size_t size_bytes, std::size_t alignment_bytes = alignof(std::max_align_t));
    /// Give the size and the alignment that `block` was allocated with. Null is ignored. If the pool notices
    /// a wrong size, a second release or a block that is not its own, it aborts with a message.
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes = alignof(std::max_align_t)) noexcept;

    /// Gives cached memory back to the resource, that of every thread's cache too.
    void trim();
    [[nodiscard]] PoolStatistics statistics() const;
    /// `allocate` and `release` for standard containers. It lives as long as the pool.
    [[nodiscard]] std::pmr::memory_resource& as_pmr() noexcept;

private:
    friend struct detail::Internals;
    std::unique_ptr<detail::PoolState> state_;
    std::unique_ptr<std::pmr::memory_resource> view_;
};

}  // namespace rwflow
