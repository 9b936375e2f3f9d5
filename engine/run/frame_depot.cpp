#include "engine/run/frame_depot.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "engine/base/tuning.hpp"

namespace rwflow::detail {
namespace {

std::size_t frame_block_bytes(std::size_t size_bytes) noexcept {
    return size_bytes <= FrameCache::largest_bytes ? FrameCache::bytes_of(FrameCache::class_of(size_bytes))
                                                   : size_bytes;
}

// The compiler does not tell the alignment of a frame. But that divides its size.
std::align_val_t frame_alignment(std::size_t block_bytes) noexcept {
    return std::align_val_t{std::clamp(block_bytes & -block_bytes, FrameCache::step_bytes, cache_line_bytes)};
}

std::size_t frames_to_keep(std::size_t index) noexcept {
    return std::min(tuning::kept_frames, tuning::kept_frame_bytes / FrameCache::bytes_of(index));
}

void move_frame(FrameCache::Block*& from, FrameCache::Block*& to) noexcept {
    FrameCache::Block* const block = from;
    from = std::exchange(block->next, to);
    to = block;
}

void free_frames(FrameCache::Block* list, std::size_t index) noexcept {
    while (list != nullptr) {
        free_frame(std::exchange(list, list->next), FrameCache::bytes_of(index));
    }
}

}  // namespace

__thread FrameCache* frame_cache = nullptr;

void free_frame(void* frame, std::size_t size_bytes) noexcept {
    ::operator delete(frame, frame_alignment(frame_block_bytes(size_bytes)));
}

void* FrameDepot::allocate(std::size_t size_bytes) {
    const std::size_t block_bytes = frame_block_bytes(size_bytes);
    return ::operator new(block_bytes, frame_alignment(block_bytes));
}

void* FrameDepot::refill(FrameCache& cache, std::size_t index) {
    FrameCache::Block*& own = cache.free[index];
    {
        const std::lock_guard guard{lock_};
        for (std::size_t left = frames_to_keep(index) + 1; left != 0 && spare_.free[index] != nullptr; --left) {
            move_frame(spare_.free[index], own);
            held_bytes_ -= FrameCache::bytes_of(index);
        }
    }
    return own != nullptr ? std::exchange(own, own->next) : allocate(FrameCache::bytes_of(index));
}

void FrameDepot::take_surplus(FrameCache& cache) noexcept {
    for (std::size_t index = 0; index < FrameCache::classes; ++index) {
        FrameCache::Block** rest = &cache.free[index];
        for (std::size_t kept = 0; *rest != nullptr && kept < frames_to_keep(index); ++kept) {
            rest = &(*rest)->next;
        }
        if (*rest == nullptr) {
            continue;
        }
        {
            const std::lock_guard guard{lock_};
            for (; *rest != nullptr && held_bytes_ < tuning::frame_depot_bytes;
                 held_bytes_ += FrameCache::bytes_of(index)) {
                move_frame(*rest, spare_.free[index]);
            }
        }
        free_frames(std::exchange(*rest, nullptr), index);
    }
}

void FrameDepot::clear(FrameCache& cache) noexcept {
    for (std::size_t index = 0; index < FrameCache::classes; ++index) {
        free_frames(std::exchange(cache.free[index], nullptr), index);
    }
}

}  // namespace rwflow::detail
