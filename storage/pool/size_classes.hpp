// The sizes that small blocks are rounded to: steps of 16 bytes up to 256, then eight for each doubling.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "storage/pool/tuning.hpp"

namespace rwflow::detail {

/// Ranges start and end on multiples of this. Where pages are larger, several ranges may share a page.
inline constexpr std::size_t min_range_bytes = 4096;
inline constexpr std::size_t max_slab_blocks = 256;

constexpr std::size_t round_up(std::size_t value, std::size_t power_of_two) noexcept {
    return (value + power_of_two - 1) & -power_of_two;
}

/// The offset of a block's last byte once its size is a multiple of its alignment. The size of its class is then
/// such a multiple too, so every block in a slab is aligned. A size of zero gives the largest value.
constexpr std::size_t last_offset(std::size_t size_bytes, std::size_t alignment_bytes) noexcept {
    return (size_bytes - 1) | (alignment_bytes - 1);
}

constexpr std::size_t class_of_offset(std::size_t last) noexcept {
    const auto shift = static_cast<unsigned>(63 - __builtin_clzll(last | 128)) - 3;
    return (last >> shift) + std::size_t{shift - 4} * 8;
}

inline constexpr std::size_t class_count = class_of_offset(tuning::large_block_bytes - 1) + 1;
inline constexpr std::size_t no_class = class_count;

/// `no_class` for a block that is too large or too strictly aligned to have one.
constexpr std::size_t class_of(std::size_t size_bytes, std::size_t alignment_bytes) noexcept {
    return size_bytes >= tuning::large_block_bytes || alignment_bytes > min_range_bytes
               ? no_class
               : class_of_offset(last_offset(std::max<std::size_t>(size_bytes, 1), alignment_bytes));
}

constexpr std::size_t class_bytes(std::size_t size_class) noexcept {
    return size_class < 16 ? (size_class + 1) * 16 : (size_class % 8 + 9) << (size_class / 8 + 3);
}

constexpr std::size_t blocks_in_slab(std::size_t size_class) noexcept {
    return std::clamp<std::size_t>(tuning::slab_bytes / class_bytes(size_class), 1, max_slab_blocks);
}

}  // namespace rwflow::detail
