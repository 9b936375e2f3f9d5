// The image operators, one step at a time.
#include <cmath>
#include <cstring>

#include "ops/image/boxes.hpp"
#include "ops/image/checks.hpp"
#include "ops/image/decoder.hpp"
#include "ops/image/picture_file.hpp"
#include "ops/image/render.hpp"

namespace rwflow::ops {
namespace {

using detail::Pixels;

constexpr float max_factor = 1000;

Rect whole(const Image& image) { return {0, 0, image.width, image.height}; }

std::size_t offset(const Image& image, int x, int y) { return 3 * (static_cast<std::size_t>(y) * image.width + x); }

Image blank(Size size) {
    return {size.width, size.height, std::vector<std::uint8_t>(std::size_t{3} * size.width * size.height)};
}

Pixels to_pixels(const Image& image) {
    Pixels pixels{image.width, image.height};
    const std::uint8_t* from = image.pixels.data();
    for (int y = 0; y < image.height; ++y) {
        std::uint32_t* row = pixels.row(y);
        for (int x = 0; x < image.width; ++x, from += 3) {
            row[x] = from[0] | from[1] << 8U | from[2] << 16U;
        }
    }
    return pixels;
}

std::uint8_t to_byte(float value) { return static_cast<std::uint8_t>(static_cast<int>(2 * value + 1) / 2); }

Image rendered(const Pixels& pixels, const detail::Rendering& rendering) {
    Image out = blank(rendering.size);
    const std::size_t area = out.pixels.size() / 3;
    const auto planes = std::make_unique_for_overwrite<float[]>(3 * area);
    render(pixels, rendering, {planes.get(), static_cast<std::size_t>(out.width), area});
    std::uint8_t* to = out.pixels.data();
    for (std::size_t pixel = 0; pixel < area; ++pixel) {
        for (std::size_t channel = 0; channel < 3; ++channel) {
            *to++ = to_byte(planes[channel * area + pixel]);
        }
    }
    return out;
}

}  // namespace

Image decode_jpeg(std::span<const std::byte> file, const JpegOptions& options) {
    const std::unique_ptr<detail::PictureDecoder> decoder = detail::open_picture(file, options);
    const Size size = decoder->size();
    const Pixels pixels = decoder->decode({0, 0, size.width, size.height}, size);
    Image image = blank(size);
    std::uint8_t* to = image.pixels.data();
    for (int y = 0; y < size.height; ++y) {
        const std::uint32_t* row = pixels.row(y);
        for (int x = 0; x < size.width; ++x, to += 3) {
            std::memcpy(to, row + x, 3);
        }
    }
    return image;
}

Image read_jpeg(const std::string& path, const JpegOptions& options) {
    return detail::with_picture_file(path, [&](std::span<const std::byte> file) { return decode_jpeg(file, options); });
}

Image resize(const Image& image, Size size) {
    detail::check_image("resize", image);
    detail::check_size("resize", size);
    Image out = rendered(to_pixels(image), {size});
    out.boxes = detail::move_boxes(image.boxes, whole(image), whole(out));
    return out;
}

Image crop(const Image& image, const Rect& region, float min_visible) {
    detail::check_image("crop", image);
    detail::check_inside("crop", region, {image.width, image.height});
    detail::check_number("crop", "min_visible", min_visible, 0, 1);
    Image out = blank({region.width, region.height});
    for (int y = 0; y < out.height; ++y) {
        std::copy_n(&image.pixels[offset(image, region.left, region.top + y)], 3 * out.width,
                    &out.pixels[offset(out, 0, y)]);
    }
    out.boxes = detail::move_boxes(detail::clip_boxes(image.boxes, region, min_visible), region, whole(out));
    return out;
}

Image mirror(const Image& image) {
    detail::check_image("mirror", image);
    Image out = blank({image.width, image.height});
    for (int y = 0; y < out.height; ++y) {
        for (int x = 0; x < out.width; ++x) {
            std::memcpy(&out.pixels[offset(out, x, y)], &image.pixels[offset(image, image.width - 1 - x, y)], 3);
        }
    }
    out.boxes = detail::move_boxes(image.boxes, whole(image), whole(out), true);
    return out;
}

Image pad(const Image& image, Size canvas, int left, int top, const Rgb& fill) {
    const Rect place{left, top, image.width, image.height};
    detail::check_image("pad", image);
    detail::check_size("pad", canvas);
    detail::check_inside("pad", place, canvas);
    Image out = blank(canvas);
    for (std::size_t channel = 0; channel < 3; ++channel) {
        detail::check_number("pad", "fill", fill[channel], 0, 255);
        const std::uint8_t value = to_byte(fill[channel]);
        for (std::size_t at = channel; at < out.pixels.size(); at += 3) {
            out.pixels[at] = value;
        }
    }
    for (int y = 0; y < image.height; ++y) {
        std::copy_n(&image.pixels[offset(image, 0, y)], 3 * image.width, &out.pixels[offset(out, left, top + y)]);
    }
    out.boxes = detail::move_boxes(image.boxes, whole(image), place);
    return out;
}

Image recolour(const Image& image, const ColourChange& change) {
    detail::check_image("recolour", image);
    detail::check_number("recolour", "brightness", change.brightness, 0, max_factor);
    detail::check_number("recolour", "contrast", change.contrast, 0, max_factor);
    detail::check_number("recolour", "saturation", change.saturation, 0, max_factor);
    detail::check_number("recolour", "hue", change.hue, -1, 1);
    for (const float step : change.lighting) {
        detail::check_number("recolour", "lighting", step, -max_factor, max_factor);
    }
    const Pixels pixels = to_pixels(image);
    Image out = rendered(
        pixels, {.size = {image.width, image.height}, .colour = detail::colour_matrix(change, mean_colour(pixels))});
    out.boxes = image.boxes;
    return out;
}

std::vector<float> subtract_mean(const Image& image, const Rgb& mean, const Rgb& deviation) {
    detail::check_image("subtract the mean", image);
    detail::check_normalisation("subtract the mean", mean, deviation);
    std::vector<float> planes(image.pixels.size());
    const Rgb scale{1 / deviation[0], 1 / deviation[1], 1 / deviation[2]};
    render(to_pixels(image), {.size = {image.width, image.height}, .mean = mean, .scale = scale},
           {planes.data(), static_cast<std::size_t>(image.width), planes.size() / 3});
    return planes;
}

}  // namespace rwflow::ops
