#include "engine/run/scratch.hpp"

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>

#include "engine/base/pages.hpp"

namespace rwflow::detail {

void Scratch::open_block(std::size_t size_bytes) {
    if (size_bytes > PTRDIFF_MAX / 2) {
        throw std::bad_alloc{};
    }
    if (top_.blocks == blocks_.size() || blocks_[top_.blocks].size_bytes < size_bytes) {
        free_blocks_from(top_.blocks);
        const std::size_t bytes = std::max(in_whole_lines(size_bytes), min_block_bytes);
        // NOLINTNEXTLINE(*-c-arrays)
        blocks_.push_back({std::make_unique_for_overwrite<Line[]>(bytes / cache_line_bytes), bytes, bytes});
        blocks_.back().total_bytes += top_.blocks != 0 ? blocks_[top_.blocks - 1].total_bytes : 0;
    }
    top_ = {top_.blocks + 1, 0};
}

void Scratch::free_blocks_from(std::size_t count) noexcept {
    for (; blocks_.size() > count; blocks_.pop_back()) {
        // The heap would keep the pages of all but the largest blocks, in an arena for each thread.
        void* start = blocks_.back().memory.get();
        std::size_t bytes = blocks_.back().size_bytes;
        if (bytes > tuning::idle_scratch_bytes && std::align(os::page_bytes(), 0, start, bytes) != nullptr) {
            os::discard_pages(start, bytes - bytes % os::page_bytes(), false);
        }
    }
}

Deadline Scratch::trim_when_due() noexcept {
    const auto now = Clock::now();
    if (std::exchange(has_used_large_, false)) {
        keep_until_ = now + tuning::scratch_linger;
    }
    if (now < keep_until_) {
        return keep_until_;
    }
    trim();
    return never;
}

void Scratch::trim() noexcept {
    while (holds_large() && blocks_.size() > top_.blocks) {
        free_blocks_from(blocks_.size() - 1);
    }
}

}  // namespace rwflow::detail
