// The random choices for one sample.
#include <cmath>

#include "ops/image/boxes.hpp"
#include "ops/image/checks.hpp"
#include "ops/loader/draws.hpp"

namespace rwflow::ops {
namespace {

using detail::Draws;

constexpr int max_crop_attempts = 20;

int rounded(double value) { return static_cast<int>(std::lround(value)); }

/// The part of `window` that the picture covers. Its sides are 0 or less if there is none.
Rect covered(const Rect& window, Size picture) {
    const int left = std::max(window.left, 0);
    const int top = std::max(window.top, 0);
    return {left, top, std::min(window.left + window.width, picture.width) - left,
            std::min(window.top + window.height, picture.height) - top};
}

Rect draw_canvas(const AugmentOptions& options, Size picture, Draws& draws) {
    if (!draws.chance(options.pad)) {
        return {0, 0, picture.width, picture.height};
    }
    const double ratio = draws.uniform(1, options.max_pad);
    const int width = rounded(picture.width * ratio);
    const int height = rounded(picture.height * ratio);
    return {-static_cast<int>(draws.below(width - picture.width + 1)),
            -static_cast<int>(draws.below(height - picture.height + 1)), width, height};
}

/// What the result shows, in the picture's coordinates. The whole canvas, if no attempt suits.
Rect draw_window(const AugmentOptions& options, Size picture, std::span<const Box> boxes, Draws& draws) {
    const Rect canvas = draw_canvas(options, picture, draws);
    for (int attempt = 0; options.min_crop_area < 1 && attempt < max_crop_attempts; ++attempt) {
        const double area = double{draws.uniform(options.min_crop_area, 1)} * canvas.width * canvas.height;
        const double aspect =
            std::pow(double{options.max_aspect}, draws.uniform(-1, 1)) * options.size.width / options.size.height;
        const double width = std::round(std::sqrt(area * aspect));
        const double height = std::round(std::sqrt(area / aspect));
        if (width > canvas.width || height > canvas.height) {
            continue;
        }
        Rect window{canvas.left, canvas.top, rounded(width), rounded(height)};
        window.left += static_cast<int>(draws.below(canvas.width - window.width + 1));
        window.top += static_cast<int>(draws.below(canvas.height - window.height + 1));
        const Rect part = covered(window, picture);
        if (part.width > 0 && part.height > 0 &&
            (boxes.empty() || !detail::clip_boxes(boxes, part, options.min_visible).empty())) {
            return window;
        }
    }
    return canvas;
}

/// Where a stretch of the window lands in the result: its first pixel and their number, which is at least one.
std::pair<int, int> landing(int offset, int count, int window, int result) {
    const double scale = static_cast<double>(result) / window;
    const int first = std::min(rounded(offset * scale), result - 1);
    return {first, std::max(rounded((offset + count) * scale) - first, 1)};
}

ColourChange draw_colour(const AugmentOptions& options, const SampleKey& key) {
    Draws draws{Draws::Purpose::colour, key};
    const auto within = [&](float most) { return draws.uniform(-most, most); };
    const auto noise = [&] { return options.lighting * draws.normal(); };
    return {1 + within(options.brightness), 1 + within(options.contrast),
            1 + within(options.saturation), within(options.hue),
            {noise(), noise(), noise()},    draws.chance(options.grey)};
}

}  // namespace

Augmentation draw_augmentation(const AugmentOptions& options, const SampleKey& key, Size picture,
                               std::span<const Box> boxes) {
    detail::check_options(options);
    detail::check_size("augment", picture);
    Draws draws{Draws::Purpose::geometry, key};
    const bool mirror = draws.chance(options.mirror);
    const Rect window = draw_window(options, picture, boxes, draws);
    const Rect crop = covered(window, picture);
    const auto [left, width] = landing(crop.left - window.left, crop.width, window.width, options.size.width);
    const auto [top, height] = landing(crop.top - window.top, crop.height, window.height, options.size.height);
    return {crop, {left, top, width, height}, mirror, draw_colour(options, key)};
}

}  // namespace rwflow::ops
