// The graph's own memory: blocks whose sizes are powers of two, reused and kept until the engine goes.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace rwflow::detail {

/// A block in a list of unused ones.
struct FreeBlock {
    FreeBlock* next;
};

/// Not thread-safe: the graph's lock guards it.
class Arena {
public:
    Arena() = default;
    Arena(const Arena&) = delete;
    Arena& operator=(const Arena&) = delete;
    ~Arena();

    /// Aligned to the block's size, up to 256 bytes.
    [[nodiscard]] void* allocate(std::size_t size_bytes);
    void release(void* block, std::size_t size_bytes) noexcept;
    /// A list of blocks that lie `stride_bytes` apart, for items whose size is no power of two. They are never
    /// released.
    [[nodiscard]] FreeBlock* allocate_batch(std::size_t stride_bytes);

    static constexpr std::size_t max_alignment_bytes = 256;

private:
    static constexpr std::size_t slab_bytes = std::size_t{8} << 20;  // Pages that stay untouched cost nothing.
    static constexpr std::size_t max_block_bytes = std::size_t{1} << 20;

    std::array<FreeBlock*, 21> free_{};  // By the logarithm of the size.
    std::vector<std::byte*> slabs_;
    std::size_t used_bytes_ = slab_bytes;  // Of the last slab.
};

}  // namespace rwflow::detail
