#include "ops/image/augment.hpp"

#include "ops/image/boxes.hpp"
#include "ops/image/checks.hpp"
#include "ops/image/render.hpp"

namespace rwflow::detail {
namespace {

void fill_around(const ops::Rect& place, ops::Size size, float value, float* plane) {
    float* gap = plane;
    for (int y = place.top; y < place.top + place.height; ++y) {
        float* row = plane + static_cast<std::size_t>(y) * size.width + place.left;
        std::fill(gap, row, value);
        gap = row + place.width;
    }
    std::fill(gap, plane + static_cast<std::size_t>(size.width) * size.height, value);
}

}  // namespace

std::vector<ops::Box> augment_decoded(PictureDecoder& decoder, std::span<const ops::Box> boxes,
                                      const ops::AugmentOptions& options, const ops::SampleKey& key,
                                      std::span<float> out) {
    const auto [crop, place, mirror, colour] = draw_augmentation(options, key, decoder.size(), boxes);
    const auto width = static_cast<std::size_t>(options.size.width);
    const std::size_t area = width * options.size.height;
    if (out.size() != 3 * area) {
        throw std::invalid_argument{"cannot augment: three planes of " + size_text(options.size) + " need " +
                                    std::to_string(3 * area) + " floats, and there are " + std::to_string(out.size())};
    }
    Rendering rendering{.size = {place.width, place.height}, .mirror = mirror, .mean = options.mean};
    const Pixels pixels = decoder.decode(crop, rendering.size);
    rendering.colour = colour_matrix(colour, colour.contrast != 1 ? mean_colour(pixels) : ops::Rgb{});
    for (std::size_t channel = 0; channel < 3; ++channel) {
        rendering.scale[channel] = 1 / options.deviation[channel];
        const float fill = (options.fill[channel] - options.mean[channel]) * rendering.scale[channel];
        fill_around(place, options.size, fill, &out[channel * area]);
    }
    render(pixels, rendering, {&out[place.top * width + place.left], width, area});
    return move_boxes(clip_boxes(boxes, crop, options.min_visible), crop, place, mirror);
}

}  // namespace rwflow::detail

namespace rwflow::ops {

std::vector<Box> augment(std::span<const std::byte> file, std::span<const Box> boxes, const AugmentOptions& options,
                         const SampleKey& key, std::span<float> out) {
    return detail::augment_decoded(*detail::open_picture(file, options.jpeg), boxes, options, key, out);
}

}  // namespace rwflow::ops
