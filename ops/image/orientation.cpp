#include "ops/image/orientation.hpp"

#include <algorithm>
#include <array>
#include <string_view>

namespace rwflow::detail {
namespace {

constexpr std::string_view exif_mark{"Exif\0\0", 6};
constexpr std::size_t orientation_tag = 0x112;
constexpr std::size_t entry_bytes = 12;
constexpr int tile_pixels = 64;

/// For the tag's values from 1 on.
constexpr std::array<Orientation, 8> orientations{{{false, false, false},
                                                   {false, true, false},
                                                   {false, true, true},
                                                   {false, false, true},
                                                   {true, false, false},
                                                   {true, true, false},
                                                   {true, true, true},
                                                   {true, false, true}}};

PixelSpan moved(const PixelSpan& span, bool flip) {
    return {0, span.count, flip ? span.count - span.end : span.begin, flip ? span.count - span.begin : span.end};
}

}  // namespace

void Orientation::read_exif(std::span<const std::uint8_t> marker) noexcept {
    if (marker.size() > exif_mark.size() && std::equal(exif_mark.begin(), exif_mark.end(), marker.begin())) {
        read_tiff(marker.subspan(exif_mark.size()));
    }
}

void Orientation::read_tiff(std::span<const std::uint8_t> tiff) noexcept {
    const bool big_endian = !tiff.empty() && tiff[0] == 'M';
    // Beyond the data, everything reads as zero.
    const auto number = [&](std::size_t offset, std::size_t size) {
        std::size_t value = 0;
        for (std::size_t index = 0; index < size && offset + size <= tiff.size(); ++index) {
            value = value << 8U | tiff[offset + (big_endian ? index : size - 1 - index)];
        }
        return value;
    };
    const std::size_t directory = number(4, 4);
    for (std::size_t index = 0; index < number(directory, 2); ++index) {
        const std::size_t entry = directory + 2 + index * entry_bytes;
        const std::size_t value = number(entry + 8, 2);
        if (number(entry, 2) == orientation_tag && value >= 1 && value <= orientations.size()) {
            *this = orientations[value - 1];
        }
    }
}

ops::Rect Orientation::stored(ops::Rect region, ops::Size upright) const noexcept {
    region.left = flip_x ? upright.width - region.left - region.width : region.left;
    region.top = flip_y ? upright.height - region.top - region.height : region.top;
    return transpose ? ops::Rect{region.top, region.left, region.height, region.width} : region;
}

Pixels Orientation::upright(Pixels pixels) const {
    if (!transpose && !flip_x && !flip_y) {
        return pixels;
    }
    const auto [width, height] = turn({pixels.x.count, pixels.y.count});
    Pixels out{width, height};
    out.x = moved(transpose ? pixels.y : pixels.x, flip_x);
    out.y = moved(transpose ? pixels.x : pixels.y, flip_y);
    for (int tile = 0; tile < width; tile += tile_pixels) {
        for (int y = 0; y < height; ++y) {
            const int from_y = flip_y ? height - 1 - y : y;
            for (int x = tile; x < std::min(tile + tile_pixels, width); ++x) {
                const int from_x = flip_x ? width - 1 - x : x;
                out.row(y)[x] = transpose ? pixels.row(from_x)[from_y] : pixels.row(from_y)[from_x];
            }
        }
    }
    return out;
}

}  // namespace rwflow::detail
