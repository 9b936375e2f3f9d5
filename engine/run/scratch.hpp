// One thread's scratch memory: a stack of blocks that bodies take from and rewind.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <vector>

#include "engine/base/cpu.hpp"

namespace rwflow::detail {

class Scratch {
public:
    struct Mark {
        std::size_t blocks = 0;      // In use.
        std::size_t used_bytes = 0;  // Of the last of them.
    };

    std::span<std::byte> take(std::size_t size_bytes) {
        if (size_bytes > PTRDIFF_MAX / 2) {
            throw std::bad_alloc{};
        }
        const std::size_t lines = (size_bytes + cache_line_bytes - 1) / cache_line_bytes;
        if (top_.blocks == 0 || top_.used_bytes + size_bytes > blocks_[top_.blocks - 1].lines * cache_line_bytes) {
            if (top_.blocks == blocks_.size() || blocks_[top_.blocks].lines < lines) {
                blocks_.resize(top_.blocks);
                const std::size_t count = std::max(lines, min_block_lines);
                blocks_.push_back({std::make_unique_for_overwrite<Line[]>(count), count});  // NOLINT(*-c-arrays)
            }
            top_ = {top_.blocks + 1, 0};
        }
        auto* start = reinterpret_cast<std::byte*>(blocks_[top_.blocks - 1].memory.get()) + top_.used_bytes;
        top_.used_bytes += lines * cache_line_bytes;
        return {start, size_bytes};
    }
    [[nodiscard]] Mark mark() const noexcept { return top_; }
    void rewind(Mark mark) noexcept { top_ = mark; }

private:
    struct alignas(cache_line_bytes) Line {};
    struct Block {
        std::unique_ptr<Line[]> memory;  // NOLINT(*-c-arrays)
        std::size_t lines = 0;
    };
    static constexpr std::size_t min_block_lines = 1024;

    std::vector<Block> blocks_;
    Mark top_;
};

}  // namespace rwflow::detail
