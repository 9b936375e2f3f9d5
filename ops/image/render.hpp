// The one kernel behind resizing, colour and the fused pipeline.
#pragma once

#include "ops/image/colour.hpp"
#include "ops/image/pixels.hpp"

namespace rwflow::detail {

struct Rendering {
    ops::Size size;
    bool mirror = false;
    ColourMatrix colour = same_colour;
    /// After the matrix, a value is clamped to [0, 255], and becomes `(value - mean) * scale`.
    ops::Rgb mean{};
    ops::Rgb scale{1, 1, 1};
};

/// Three planes of floats.
struct Planes {
    float* data;
    std::size_t row_stride;
    std::size_t plane_stride;
};

void render(const Pixels& source, const Rendering& rendering, const Planes& out);

ops::Rgb mean_colour(const Pixels& source);

}  // namespace rwflow::detail
