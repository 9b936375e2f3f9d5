// A region as a row of numbers, in notes and in traces: its rank, its first byte, the bytes of a run, and then a stride
// and a count for each axis.
#pragma once

#include <cstdint>
#include <span>

#include "engine/base/region.hpp"

namespace rwflow::detail::trace {

constexpr std::size_t region_words(std::size_t rank) noexcept { return 3 + 2 * rank; }

/// Returns the end of the words.
inline std::uint64_t* put_region(std::uint64_t* at, const Region& region) noexcept {
    *at++ = region.rank;
    *at++ = region.begin;
    *at++ = region.run_bytes;
    for (const auto [stride_bytes, count] : region.used_axes()) {
        *at++ = stride_bytes;
        *at++ = count;
    }
    return at;
}

/// Takes what `put_region` has written off the front of `words`.
inline Region take_region(std::span<const std::uint64_t>& words) noexcept {
    Region region = Region::range(words[1], words[1] + words[2]);
    for (; region.rank < words[0]; ++region.rank) {
        const std::size_t at = region_words(region.rank);
        region.axes[region.rank] = {words[at], words[at + 1]};
        region.end += words[at] * (words[at + 1] - 1);
    }
    words = words.subspan(region_words(region.rank));
    return region;
}

}  // namespace rwflow::detail::trace
