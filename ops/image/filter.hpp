// The weights with which one axis is resampled.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/image/pixels.hpp"

namespace rwflow::detail {

/// A triangle as wide as the larger of a source and a result pixel, to each side. Every result has the same number
/// of taps, and they all lie within the source.
struct Filter {
    /// Beyond `size`, the last result repeats, up to a multiple of `lanes`.
    Filter(const PixelSpan& source, int size, bool reversed, std::size_t lanes);

    std::size_t taps = 0;
    /// For each result, the source pixel of its first tap.
    std::vector<std::int32_t> first;
    /// For each group of `lanes` results, for each tap, their weights.
    std::vector<float> weights;
};

}  // namespace rwflow::detail
