// One thread's scratch memory: a stack of blocks that bodies take from and rewind. An idle thread gives the large ones
// back, but only once they have lain unused for a while, since a stream of bodies has gaps.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "engine/base/cpu.hpp"
#include "engine/base/deadline.hpp"
#include "engine/base/tuning.hpp"

namespace rwflow::detail {

class Scratch {
public:
    /// Null unless an engine has started the thread. It then serves all the thread's jobs.
    static inline constinit thread_local Scratch* of_thread = nullptr;

    struct Mark {
        std::size_t blocks = 0;      // In use.
        std::size_t used_bytes = 0;  // Of the last of them.
    };

    std::span<std::byte> take(std::size_t size_bytes) {
        if (top_.blocks == 0 || size_bytes > blocks_[top_.blocks - 1].size_bytes - top_.used_bytes) {
            open_block(size_bytes);
        }
        const Block& block = blocks_[top_.blocks - 1];
        auto* start = reinterpret_cast<std::byte*>(block.memory.get()) + top_.used_bytes;
        top_.used_bytes += in_whole_lines(size_bytes);
        has_used_large_ |= block.total_bytes - block.size_bytes + top_.used_bytes > tuning::idle_scratch_bytes;
        return {start, size_bytes};
    }
    [[nodiscard]] Mark mark() const noexcept { return top_; }
    void rewind(Mark mark) noexcept { top_ = mark; }

    /// For a thread that is about to sleep for lack of work. Returns when to call it again, if the thread still sleeps.
    [[nodiscard]] Deadline rest() noexcept { return holds_large() ? trim_when_due() : never; }
    /// Gives the large blocks back at once.
    void trim() noexcept;

private:
    struct alignas(cache_line_bytes) Line {};
    struct Block {
        std::unique_ptr<Line[]> memory;  // NOLINT(*-c-arrays)
        std::size_t size_bytes = 0;
        std::size_t total_bytes = 0;  // With the blocks below it.
    };
    static constexpr std::size_t min_block_bytes = 1024 * cache_line_bytes;

    static std::size_t in_whole_lines(std::size_t size_bytes) noexcept {
        return (size_bytes + cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
    }
    [[nodiscard]] bool holds_large() const noexcept {
        return !blocks_.empty() && blocks_.back().total_bytes > tuning::idle_scratch_bytes;
    }
    void open_block(std::size_t size_bytes);
    void free_blocks_from(std::size_t count) noexcept;
    Deadline trim_when_due() noexcept;

    std::vector<Block> blocks_;
    Mark top_;
    bool has_used_large_ = false;  // Since the last call of `rest`.
    Deadline keep_until_{};
};

}  // namespace rwflow::detail
