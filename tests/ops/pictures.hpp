// Pictures for the tests of the image operators.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <rwflow/ops/image.hpp>

namespace rwflow::test {

template <class Colour>
ops::Image picture(int width, int height, Colour colour) {
    ops::Image image{width, height};
    for (int y = 0; y < height; ++y) {
        for (int x = 0; x < width; ++x) {
            for (int channel = 0; channel < 3; ++channel) {
                image.pixels.push_back(static_cast<std::uint8_t>(colour(x, y, channel)));
            }
        }
    }
    return image;
}

inline ops::Image noise(int width, int height, unsigned seed = 1) {
    std::minstd_rand random{seed};
    return picture(width, height, [&](int, int, int) { return random() >> 8U; });
}

/// Smooth, and unlike any turned or shifted self.
inline ops::Image waves(int width, int height) {
    return picture(width, height, [&](int x, int y, int channel) {
        return 128 + 90 * std::sin((7.0 - 2 * channel) * x / width + (3.0 + 2 * channel) * y / height + channel);
    });
}

inline std::string text_of(std::span<const std::byte> file) {
    return {reinterpret_cast<const char*>(file.data()), file.size()};
}

inline std::span<const std::byte> bytes_of(const std::string& file) { return std::as_bytes(std::span{file}); }

/// The largest difference; infinite if the sizes differ or there is a NaN.
template <class Left, class Right>
double distance(const Left& left, const Right& right) {
    double most = left.size() == right.size() ? 0 : INFINITY;
    for (std::size_t at = 0; at < std::min(left.size(), right.size()); ++at) {
        const double gap = std::abs(static_cast<double>(left[at]) - right[at]);
        most = std::isnan(gap) ? INFINITY : std::max(most, gap);
    }
    return most;
}

inline constexpr ops::AugmentOptions every_step(ops::Size size) {
    return {.size = size,
            .pad = 0.5F,
            .min_crop_area = 0.1F,
            .mirror = 0.5F,
            .brightness = 0.4F,
            .contrast = 0.4F,
            .saturation = 0.4F,
            .hue = 0.1F,
            .lighting = 0.1F,
            .grey = 0.2F,
            .mean = {120, 110, 100},
            .deviation = {58, 57, 56}};
}

}  // namespace rwflow::test
