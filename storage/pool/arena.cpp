#include "storage/pool/arena.hpp"

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <new>

namespace rwflow::detail {

void die_of_bad_release(const void* block) noexcept {
    static_cast<void>(std::fprintf(stderr,
                                   "rwflow: cannot release %p: it was released before, is not from this pool, or was "
                                   "allocated with another size or alignment\n",
                                   block));
    std::abort();
}

void* PoolArena::take(std::size_t size_bytes, std::size_t alignment_bytes, unsigned node, bool last_resort) try {
    const std::size_t size_class = class_of(size_bytes, alignment_bytes);
    if (size_class == no_class) {
        Range* range = heap_.take(std::max<std::size_t>(size_bytes, 1), alignment_bytes, node,
                                  size_bytes >= tuning::large_block_bytes, last_resort);
        if (range == nullptr) {
            return nullptr;
        }
        range->size_class = no_class;
        range->requested_bytes = size_bytes;
        return to_pointer(range->start);
    }
    if (slabs_[node][size_class] == nullptr) {
        const std::size_t blocks = blocks_in_slab(size_class);
        Range* slab = heap_.take(blocks * class_bytes(size_class), 1, node, false, last_resort);
        if (slab == nullptr) {
            return nullptr;
        }
        slab->size_class = static_cast<std::uint16_t>(size_class);
        slab->free_blocks = static_cast<std::uint16_t>(blocks);
        list(*slab);
    }
    return take_from_slab(size_class, node);
} catch (const std::bad_alloc&) {
    return nullptr;
}

void* PoolArena::take_from_slab(std::size_t size_class, unsigned node) noexcept {
    Range* slab = slabs_[node][size_class];
    if (slab == nullptr) {
        return nullptr;
    }
    std::size_t word = 0;
    while (~slab->taken[word] == 0) {
        ++word;
    }
    const auto bit = static_cast<std::size_t>(std::countr_one(slab->taken[word]));
    slab->taken[word] |= std::uint64_t{1} << bit;
    if (--slab->free_blocks == 0) {
        unlist(*slab);
    }
    return to_pointer(slab->start + (word * 64 + bit) * class_bytes(size_class));
}

Range& PoolArena::range_of(const void* block, std::size_t size_class) const noexcept {
    Range* range = heap_.find(to_address(block));
    if (range == nullptr || range->size_class != size_class) {
        die_of_bad_release(block);
    }
    const std::size_t offset = to_address(block) - range->start;
    if (size_class == no_class) {
        if (offset != 0) {
            die_of_bad_release(block);
        }
    } else if (const std::size_t index = offset / class_bytes(size_class);
               offset % class_bytes(size_class) != 0 || index >= max_slab_blocks ||
               (range->taken[index / 64] >> (index % 64) & 1) == 0) {
        die_of_bad_release(block);
    }
    return *range;
}

void PoolArena::give(Range& range, const void* block) noexcept {
    if (range.size_class != no_class) {
        const std::size_t index = (to_address(block) - range.start) / class_bytes(range.size_class);
        range.taken[index / 64] &= ~(std::uint64_t{1} << (index % 64));
        if (range.free_blocks++ == 0) {
            list(range);
        }
        if (range.free_blocks != blocks_in_slab(range.size_class)) {
            return;
        }
        unlist(range);
    }
    heap_.give(range);
}

void PoolArena::disown_segments() noexcept {
    if (heap_.disown_segments()) {
        for (auto& of_node : slabs_) {
            of_node.fill(nullptr);
        }
    }
}

void PoolArena::list(Range& slab) noexcept {
    if (slab.segment->inherited) {
        return;
    }
    slab.previous_slab = nullptr;
    slab.next_slab = std::exchange(slabs_like(slab), &slab);
    if (slab.next_slab != nullptr) {
        slab.next_slab->previous_slab = &slab;
    }
}

void PoolArena::unlist(Range& slab) noexcept {
    if (slab.segment->inherited) {
        return;
    }
    (slab.previous_slab != nullptr ? slab.previous_slab->next_slab : slabs_like(slab)) = slab.next_slab;
    if (slab.next_slab != nullptr) {
        slab.next_slab->previous_slab = slab.previous_slab;
    }
}

}  // namespace rwflow::detail
