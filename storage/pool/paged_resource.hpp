// What the pool can do with the library's own host resources, beyond `MemoryResource`.
#pragma once

#include <cstddef>
#include <rwflow/memory_resource.hpp>

namespace rwflow::detail {

/// Gives address space that takes memory only where it is touched, and takes that memory back page by page.
class PagedResource : public MemoryResource {
public:
    struct Layout {
        std::size_t page_bytes = 0;
        /// How much to reserve at once.
        std::size_t reservation_bytes = 0;
        unsigned nodes = 1;
        /// Whether a forked child sees the same memory, not a copy.
        bool shared = false;
    };

    [[nodiscard]] virtual Layout layout() const noexcept = 0;
    /// The calling thread's NUMA node, below `Layout::nodes`.
    [[nodiscard]] virtual unsigned current_node() const noexcept = 0;
    /// Aligned to a huge page; null if there is no room.
    virtual void* reserve(std::size_t size_bytes, unsigned node, bool huge_pages) noexcept = 0;
    virtual void unreserve(void* start, std::size_t size_bytes) noexcept = 0;
    virtual void discard(void* start, std::size_t size_bytes) noexcept = 0;
    virtual void use_huge_pages(void* start, std::size_t size_bytes, bool wanted) noexcept = 0;
};

}  // namespace rwflow::detail
