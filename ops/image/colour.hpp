// Colour steps as one affine map.
#pragma once

#include <rwflow/ops/image.hpp>

namespace rwflow::detail {

/// For each channel, the weights of red, green and blue, and what is added.
using ColourMatrix = std::array<std::array<float, 4>, 3>;

inline constexpr ColourMatrix same_colour{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};

/// Only a change of contrast uses `mean`, the picture's mean colour.
ColourMatrix colour_matrix(const ops::ColourChange& change, const ops::Rgb& mean);

}  // namespace rwflow::detail
