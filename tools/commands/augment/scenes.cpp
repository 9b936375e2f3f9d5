#include "tools/commands/augment/scenes.hpp"

#include <algorithm>
#include <cmath>

#include "ops/image/box_rows.hpp"
#include "ops/loader/draws.hpp"

namespace rwflow::augment {
namespace {

using detail::Draws;

constexpr int width = 640;
constexpr int height = 480;
constexpr int max_shapes = 4;

enum Label : std::uint8_t { ball, block, roof };
constexpr std::array<ops::Rgb, 3> shape_colours{{{220, 50, 40}, {245, 205, 50}, {125, 60, 190}}};

/// `x` and `y` run from -1 to 1 across the box.
bool covers(int label, float x, float y) {
    return label == block || (label == ball ? x * x + y * y <= 1 : 2 * std::abs(x) <= y + 1);
}

/// With some grain, without which the files would decode much faster than photographs.
void paint(ops::Image& image, int x, int y, const ops::Rgb& colour, float light, Draws& draws) {
    const float grain = draws.uniform(-12, 12);
    for (std::size_t channel = 0; channel < colour.size(); ++channel) {
        image.pixels[3 * (y * width + x) + channel] =
            static_cast<std::uint8_t>(std::clamp(colour[channel] * light + grain, 0.0F, 255.0F));
    }
}

ops::Image scene(std::size_t index) {
    Draws draws{Draws::Purpose::picture, {.index = index << 8U}};
    ops::Image image{width, height, std::vector<std::uint8_t>(std::size_t{3} * width * height)};
    const float horizon = draws.uniform(0.3F, 0.6F) * height;
    const float phase = draws.uniform(0, 6);
    std::array<float, width> hills{};
    for (int x = 0; x < width; ++x) {
        hills[x] = horizon + 25 * std::sin(phase + static_cast<float>(x) / 90);
    }
    for (int y = 0; y < height; ++y) {
        const float light = 0.8F + 0.5F * static_cast<float>(y) / height;
        for (int x = 0; x < width; ++x) {
            paint(image, x, y, static_cast<float>(y) < hills[x] ? ops::Rgb{130, 180, 240} : ops::Rgb{70, 130, 60},
                  light, draws);
        }
    }
    for (std::uint32_t left_to_draw = 1 + draws.below(max_shapes); left_to_draw > 0; --left_to_draw) {
        const auto label = static_cast<int>(draws.below(shape_colours.size()));
        const auto side = static_cast<int>(60 + draws.below(120));
        const auto left = static_cast<int>(draws.below(width - side));
        const auto top = static_cast<int>(draws.below(height - side));
        const auto across = [side](int at) { return static_cast<float>(2 * at + 1) / static_cast<float>(side) - 1; };
        for (int y = 0; y < side; ++y) {
            for (int x = 0; x < side; ++x) {
                if (covers(label, across(x), across(y))) {
                    paint(image, left + x, top + y, shape_colours[label], 0.8F - 0.25F * across(x), draws);
                }
            }
        }
        image.boxes.push_back({static_cast<float>(left), static_cast<float>(top), static_cast<float>(left + side),
                               static_cast<float>(top + side), label});
    }
    return image;
}

struct Picture {
    std::vector<std::byte> file;
    std::vector<ops::Box> boxes;
};

}  // namespace

ops::Dataset generated_dataset(Engine& engine, std::size_t count, const Recipe& recipe) {
    const auto pictures = std::make_shared<std::vector<Picture>>(count);
    for (std::size_t index = 0; index < count; ++index) {
        const auto generate = [pictures, index] {
            const ops::Image image = scene(index);
            (*pictures)[index] = {encode_jpeg(image), image.boxes};
        };
        engine.push(generate, {}, {.name = "generate"});
    }
    engine.wait_all();

    const auto read = [pictures, recipe](const ops::Sample& sample) {
        const Picture& picture = (*pictures)[sample.key().index];
        const std::vector<ops::Box> boxes =
            ops::augment(picture.file, picture.boxes, recipe.options, sample.key(), sample.field<float>(0));
        sample.field<std::int32_t>(1)[0] = picture.boxes.back().label;
        if (recipe.max_boxes > 0) {
            detail::write_box_rows(boxes, sample.field<float>(2));
        }
    };
    return {.name = "generated pictures",
            .size = count,
            .fields = detail::picture_fields(recipe.options.size, recipe.max_boxes),
            .read = read,
            .sets_every_element = true};
}

}  // namespace rwflow::augment
