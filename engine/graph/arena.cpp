#include "engine/graph/arena.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <new>

#include "engine/base/cpu.hpp"
#include "engine/base/pages.hpp"

namespace rwflow::detail {
namespace {

constexpr std::align_val_t alignment{Arena::max_alignment_bytes};

std::size_t size_class(std::size_t size_bytes) noexcept {
    return static_cast<std::size_t>(std::bit_width(std::max(size_bytes, cache_line_bytes) - 1));
}

}  // namespace

Arena::~Arena() {
    for (std::byte* slab : slabs_) {
        ::operator delete(slab, alignment);
    }
}

void* Arena::allocate(std::size_t size_bytes) {
    if (size_bytes > max_block_bytes) {
        return ::operator new(size_bytes, alignment);
    }
    const std::size_t index = size_class(size_bytes);
    if (FreeBlock* block = free_[index]) {
        free_[index] = block->next;
        return block;
    }
    const std::size_t block_bytes = std::size_t{1} << index;
    const std::size_t step = std::min(block_bytes, max_alignment_bytes);
    std::size_t offset = (used_bytes_ + step - 1) & ~(step - 1);
    if (offset + block_bytes > slab_bytes) {
        slabs_.reserve(slabs_.size() + 1);
        slabs_.push_back(static_cast<std::byte*>(::operator new(slab_bytes, alignment)));
        if (slabs_.size() > 1) {  // So much no longer fits the TLB.
            const std::size_t lead_bytes = -reinterpret_cast<std::uintptr_t>(slabs_.back()) % os::page_bytes();
            os::advise_huge_pages(slabs_.back() + lead_bytes, slab_bytes - os::page_bytes(), true);
        }
        offset = 0;
    }
    used_bytes_ = offset + block_bytes;
    return slabs_.back() + offset;
}

FreeBlock* Arena::allocate_batch(std::size_t stride_bytes) {
    constexpr std::size_t batch_bytes = 8192;
    auto* const batch = static_cast<std::byte*>(allocate(batch_bytes));
    FreeBlock* list = nullptr;
    for (std::size_t index = batch_bytes / stride_bytes; index-- > 0;) {
        list = ::new (batch + index * stride_bytes) FreeBlock{list};
    }
    return list;
}

void Arena::release(void* block, std::size_t size_bytes) noexcept {
    if (size_bytes > max_block_bytes) {
        ::operator delete(block, alignment);
        return;
    }
    FreeBlock*& head = free_[size_class(size_bytes)];
    head = ::new (block) FreeBlock{head};
}

}  // namespace rwflow::detail
