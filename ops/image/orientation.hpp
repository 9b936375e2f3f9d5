// EXIF orientation: how a stored picture is turned upright.
#pragma once

#include <rwflow/ops/image.hpp>
#include <span>

#include "ops/image/pixels.hpp"

namespace rwflow::detail {

/// First transpose, then flip.
struct Orientation {
    bool transpose = false;
    bool flip_x = false;
    bool flip_y = false;

    /// From the content of an APP1 marker. Nothing changes if it has no valid orientation.
    void read_exif(std::span<const std::uint8_t> marker) noexcept;
    /// The same from bare EXIF data, as a PNG file has it.
    void read_tiff(std::span<const std::uint8_t> tiff) noexcept;

    /// A stored size as an upright one, or the reverse.
    [[nodiscard]] ops::Size turn(ops::Size size) const noexcept {
        return transpose ? ops::Size{size.height, size.width} : size;
    }
    /// Where `region` of the upright picture is stored.
    [[nodiscard]] ops::Rect stored(ops::Rect region, ops::Size upright) const noexcept;
    [[nodiscard]] Pixels upright(Pixels pixels) const;
};

}  // namespace rwflow::detail
