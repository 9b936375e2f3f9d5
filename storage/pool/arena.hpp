// Blocks of any size from the heap: a large one is a range of its own, and small ones share slabs.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "storage/pool/heap.hpp"

namespace rwflow::detail {

/// Aborts: the program has released something that is not a live block of this pool and this size.
[[noreturn, gnu::cold]] void die_of_bad_release(const void* block) noexcept;

/// Not thread-safe.
class PoolArena {
public:
    PoolArena(MemoryResource& resource, std::size_t limit_bytes)
        : heap_{resource, limit_bytes}, slabs_(heap_.nodes()) {}

    /// Null if the resource, or the process's own heap, has no room. See `Heap::take`.
    void* take(std::size_t size_bytes, std::size_t alignment_bytes, unsigned node, bool last_resort);
    /// Null unless a slab has room.
    void* take_from_slab(std::size_t size_class, unsigned node) noexcept;

    /// The range of a block that is out. Aborts if there is no such block.
    [[nodiscard]] Range& range_of(const void* block, std::size_t size_class) const noexcept;
    void give(Range& range, const void* block) noexcept;

    /// See `Heap::disown_segments`.
    void disown_segments() noexcept;
    [[nodiscard]] Heap& heap() noexcept { return heap_; }

private:
    Range*& slabs_like(const Range& slab) noexcept { return slabs_[slab.segment->zone->node][slab.size_class]; }
    void list(Range& slab) noexcept;
    void unlist(Range& slab) noexcept;

    Heap heap_;
    std::vector<std::array<Range*, class_count>> slabs_;  // Those with room, by node and class.
};

}  // namespace rwflow::detail
