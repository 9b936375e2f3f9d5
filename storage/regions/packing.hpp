// The bytes of a region, held one after the other with no gaps. The rows of the region must not interleave.
#pragma once

#include <algorithm>

#include "engine/base/region.hpp"

namespace rwflow::detail {

inline std::size_t packed_bytes(const Region& region) noexcept {
    std::size_t size_bytes = region.run_bytes;
    for (const Region::Axis axis : region.used_axes()) {
        size_bytes *= axis.count;
    }
    return size_bytes;
}

/// How many of the region's bytes lie before `offset`.
inline std::size_t packed_offset(const Region& region, std::size_t offset) noexcept {
    std::size_t rest = offset - std::min(offset, region.begin);
    std::size_t row_bytes = packed_bytes(region);
    std::size_t before = 0;
    for (std::size_t axis = region.rank; axis-- > 0;) {
        const auto [stride_bytes, count] = region.axes[axis];
        const std::size_t row = std::min(rest / stride_bytes, count - 1);
        row_bytes /= count;
        before += row * row_bytes;
        rest -= row * stride_bytes;
    }
    return before + std::min(rest, region.run_bytes);
}

/// Where the region's bytes that lie in `range` are held. They are adjacent there.
inline ByteRange packed_range(const Region& region, ByteRange range) noexcept {
    return {packed_offset(region, range.begin), packed_offset(region, range.end)};
}

/// What becomes of the distance between two of the region's bytes, the first of which is at `from`.
inline std::size_t packed_stride(const Region& region, std::size_t from, std::size_t stride_bytes) noexcept {
    return packed_offset(region, from + stride_bytes) - packed_offset(region, from);
}

/// Where the byte that is held at `packed` lies.
inline std::size_t unpacked_offset(const Region& region, std::size_t packed) noexcept {
    std::size_t offset = region.begin + packed % region.run_bytes;
    packed /= region.run_bytes;
    for (const auto [stride_bytes, count] : region.used_axes()) {
        offset += packed % count * stride_bytes;
        packed /= count;
    }
    return offset;
}

/// Calls `visit(ByteRange run, std::size_t packed)` for each run of the region's bytes that are held in `range`.
template <class Visit>
void for_each_packed_run(const Region& region, ByteRange range, Visit&& visit) {
    while (range.begin < range.end) {
        const std::size_t size_bytes =
            std::min(range.end - range.begin, region.run_bytes - range.begin % region.run_bytes);
        const std::size_t first = unpacked_offset(region, range.begin);
        visit(ByteRange{first, first + size_bytes}, range.begin);
        range.begin += size_bytes;
    }
}

}  // namespace rwflow::detail
