// The image operators against plain scalar code, and the fused pipeline against the operators.
#include <hwy/targets.h>

#include <numbers>
#include <set>

#include "engine/base/scope_exit.hpp"
#include "tests/ops/files.hpp"
#include "tests/ops/pictures.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

using test::distance;
using test::message_of;
using Doubles = std::vector<double>;
using Colour = std::array<double, 3>;

// Rounding to a byte, and what floats add to that.
constexpr double rounding = 0.51;

#define ON_EVERY_VECTOR_WIDTH()                                                    \
    const auto target = GENERATE(from_range(hwy::SupportedAndGeneratedTargets())); \
    INFO(hwy::TargetName(target));                                                 \
    hwy::SetSupportedTargetsForTest(target);                                       \
    const detail::ScopeExit restore {                                              \
        [] { hwy::SetSupportedTargetsForTest(0); }                                 \
    }

int at(const Image& image, int x, int y, int channel) { return image.pixels[3 * (y * image.width + x) + channel]; }

Doubles triangle(int from, int to, int result) {
    const double step = static_cast<double>(from) / to;
    Doubles weights(from);
    double sum = 0;
    for (int source = 0; source < from; ++source) {
        sum += weights[source] =
            std::max(1 - std::abs(source + 0.5 - (result + 0.5) * step) / std::max(step, 1.0), 0.0);
    }
    std::ranges::for_each(weights, [sum](double& weight) { weight /= sum; });
    return weights;
}

Doubles reference_resize(const Image& image, Size size) {
    Doubles out;
    for (int y = 0; y < size.height; ++y) {
        const Doubles down = triangle(image.height, size.height, y);
        for (int x = 0; x < size.width; ++x) {
            const Doubles across = triangle(image.width, size.width, x);
            Colour sum{};
            for (int v = 0; v < image.height; ++v) {
                for (int u = 0; down[v] > 0 && u < image.width; ++u) {
                    for (int channel = 0; across[u] > 0 && channel < 3; ++channel) {
                        sum[channel] += down[v] * across[u] * at(image, u, v, channel);
                    }
                }
            }
            out.insert(out.end(), sum.begin(), sum.end());
        }
    }
    return out;
}

TEST_CASE("resize is a triangle filter, at every size and vector width", "[images]") {
    ON_EVERY_VECTOR_WIDTH();
    std::minstd_rand random{3};
    const auto side = [&](unsigned most) { return static_cast<int>(1 + random() % most); };
    std::vector<std::pair<Size, Size>> cases{
        {{1, 1}, {19, 3}}, {{200, 9}, {1, 1}}, {{33, 5}, {33, 5}}, {{64, 2}, {32, 1}}, {{170, 3}, {17, 7}}};
    for (int extra = 0; extra < 25; ++extra) {
        cases.push_back({{side(90), side(12)}, {side(60), side(12)}});
    }
    for (const auto& [from, to] : cases) {
        CAPTURE(from.width, from.height, to.width, to.height);
        const Image image = test::noise(from.width, from.height);
        CHECK(distance(resize(image, to).pixels, reference_resize(image, to)) < rounding);
    }
}

double grey_of(const Colour& colour) { return 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2]; }

/// Pixel by pixel and step by step, with the hue turned in YIQ.
Doubles reference_recolour(const Image& image, const ColourChange& change) {
    std::vector<Colour> colours;
    double mean = 0;
    for (auto pixel = image.pixels.begin(); pixel != image.pixels.end(); pixel += 3) {
        const double factor = change.brightness;
        colours.push_back({pixel[0] * factor, pixel[1] * factor, pixel[2] * factor});
        mean += grey_of(colours.back()) / (image.width * image.height);
    }
    const auto blend = [](Colour& colour, double towards, double factor) {
        std::ranges::for_each(colour, [=](double& value) { value = towards + factor * (value - towards); });
    };
    const double angle = -2 * std::numbers::pi * change.hue;
    const Colour steps{55.46 * change.lighting[0], 4.794 * change.lighting[1], 1.148 * change.lighting[2]};
    Doubles out;
    for (Colour& colour : colours) {
        blend(colour, mean, change.contrast);
        blend(colour, grey_of(colour), change.saturation);
        auto& [red, green, blue] = colour;
        const double y = grey_of(colour);
        const double i0 = 0.595716 * red - 0.274453 * green - 0.321263 * blue;
        const double q0 = 0.211456 * red - 0.522591 * green + 0.311135 * blue;
        const double i = i0 * std::cos(angle) - q0 * std::sin(angle);
        const double q = i0 * std::sin(angle) + q0 * std::cos(angle);
        red = y + 0.9563 * i + 0.6210 * q - 0.5675 * steps[0] + 0.7192 * steps[1] + 0.4009 * steps[2];
        green = y - 0.2721 * i - 0.6474 * q - 0.5808 * steps[0] - 0.0045 * steps[1] - 0.8140 * steps[2];
        blue = y - 1.1070 * i + 1.7046 * q - 0.5836 * steps[0] - 0.6948 * steps[1] + 0.4203 * steps[2];
        blend(colour, grey_of(colour), change.grey ? 0 : 1);
        std::ranges::for_each(colour, [&](double value) { out.push_back(std::clamp(value, 0.0, 255.0)); });
    }
    return out;
}

TEST_CASE("each colour step alone, and all together, agree with scalar code", "[images]") {
    ON_EVERY_VECTOR_WIDTH();
    const Image image = test::noise(37, 5);
    for (const ColourChange& change : std::vector<ColourChange>{{.brightness = 1.4F},
                                                                {.contrast = 0.3F},
                                                                {.saturation = 1.6F},
                                                                {.hue = 0.2F},
                                                                {.lighting = {0.3F, -2, 5}},
                                                                {.grey = true},
                                                                {0.7F, 1.3F, 0.8F, -0.1F, {-0.2F, 1, 1}, false},
                                                                {1.2F, 0.7F, 1.1F, 0.4F, {0.2F, 1, 1}, true}}) {
        // The rest is from YIQ's constants, which are published to four places.
        CHECK(distance(recolour(image, change).pixels, reference_recolour(image, change)) < rounding + 0.2);
    }
    CHECK(recolour(image, {}).pixels == image.pixels);
    const Image turned = recolour({1, 1, {200, 60, 60}}, {.hue = 1.0F / 3});
    CHECK(std::ranges::max_element(turned.pixels) == turned.pixels.begin() + 1);

    const std::vector<float> planes = subtract_mean(image, {10, 20, 30}, {1, 2, 4});
    Doubles expected;
    for (int channel = 0; channel < 3; ++channel) {
        for (int pixel = 0; pixel < image.width * image.height; ++pixel) {
            expected.push_back((at(image, pixel, 0, channel) - 10.0 * (channel + 1)) / (1 << channel));
        }
    }
    CHECK(distance(planes, expected) == 0);
}

TEST_CASE("crop, mirror and pad move pixels and boxes alike", "[images]") {
    Image image = test::noise(10, 8);
    image.boxes = {{1, 2, 5, 4, 7}, {0, 0, 4, 8, 8}, {9, 0, 10, 1, 9}, {NAN, 0, 5, 5, 10}};
    const Image part = crop(image, {3, 1, 6, 5});
    CHECK(part.pixels == test::picture(6, 5, [&](int x, int y, int c) { return at(image, x + 3, y + 1, c); }).pixels);
    CHECK(part.boxes == std::vector<Box>{{0, 1, 2, 3, 7}, {0, 0, 1, 5, 8}});
    CHECK(crop(image, {3, 1, 6, 5}, 0.5F).boxes == std::vector<Box>{{0, 1, 2, 3, 7}});

    const Image back = mirror(part);
    CHECK(back.pixels == test::picture(6, 5, [&](int x, int y, int c) { return at(part, 5 - x, y, c); }).pixels);
    CHECK(back.boxes[0] == Box{4, 1, 6, 3, 7});

    const Image framed = pad(part, {9, 7}, 1, 2, {5, 6, 7});
    const auto expected = [&](int x, int y, int c) {
        return x < 1 || x > 6 || y < 2 ? 5 + c : at(part, x - 1, y - 2, c);
    };
    CHECK(framed.pixels == test::picture(9, 7, expected).pixels);
    CHECK(framed.boxes[0] == Box{1, 3, 3, 5, 7});
    CHECK(resize(part, {3, 15}).boxes[0] == Box{0, 3, 1, 9, 7});
    CHECK(recolour(part, {.grey = true}).boxes == part.boxes);
}

TEST_CASE("bad sizes and options are refused by name", "[images]") {
    const Image image = test::noise(4, 4);
    const auto refusal = [](auto call) { return message_of<std::invalid_argument>(call); };
    CHECK(contains(refusal([&] { return resize(image, {0, 4}); }), "cannot resize: a size is 0 x 4"));
    CHECK(contains(refusal([&] { return resize(image, {65000, 65000}); }), "at most"));
    CHECK(contains(refusal([&] { return resize(test::noise(1, 60000), {60000, 1}); }), "height first"));
    CHECK(contains(refusal([&] { return mirror({4, 4, {1, 2, 3}}); }), "needs 48 bytes of pixels, and has 3"));
    CHECK(contains(refusal([&] { return crop(image, {INT32_MAX, 0, 2, 2}); }), "do not lie within 4 x 4"));
    CHECK(contains(refusal([&] { return pad(image, {5, 5}, 2, 0); }), "do not lie within 5 x 5"));
    CHECK(contains(refusal([&] { return recolour(image, {.hue = NAN}); }), "hue is nan"));
    CHECK(contains(refusal([&] { return subtract_mean(image, {}, {}); }), "deviation is 0"));
    CHECK(contains(refusal([&] { return encode_jpeg(image, 0); }), "quality"));
    CHECK(contains(refusal([&] {
                       return draw_augmentation({.mirror = 50}, {}, {4, 4});
                   }),
                   "mirror is 50. Give 0 to 1."));
    CHECK(contains(refusal([&] { return augment(encode_jpeg(image), {}, {}, {}, {}); }), "need 150528 floats"));
}

TEST_CASE("random choices depend on seed, epoch and sample, and keep to their ranges", "[images]") {
    AugmentOptions options = test::every_step({64, 48});
    const auto brightness = [&](const SampleKey& key) {
        return draw_augmentation(options, key, {9, 9}).colour.brightness;
    };
    CHECK(std::set{brightness({}), brightness({}), brightness({1, 0, 0}), brightness({0, 1, 0}), brightness({0, 0, 1})}
              .size() == 4);

    options.pad = 0;
    constexpr int count = 2000;
    std::array<double, 5> means{};
    bool within = true;
    for (std::size_t index = 0; index < count; ++index) {
        const auto [crop, place, mirror, colour] = draw_augmentation(options, {.index = index}, {800, 600});
        const double aspect = crop.width * 0.75 / crop.height;
        within = within && place == Rect{0, 0, 64, 48} && crop.left >= 0 && crop.left + crop.width <= 800 &&
                 crop.top >= 0 && crop.top + crop.height <= 600 && crop.width * crop.height > 47'500 && aspect > 0.74 &&
                 aspect < 1.35 && std::abs(colour.contrast - 1) <= 0.4F && std::abs(colour.hue) <= 0.1F;
        const std::array<double, 5> values{mirror ? 1.0 : 0, colour.grey ? 1.0 : 0, std::abs(colour.saturation - 1),
                                           std::pow(colour.lighting[1] * 10, 2), (crop.left + crop.width / 2.0) / 800};
        std::ranges::transform(means, values, means.begin(), [](double sum, double x) { return sum + x / count; });
    }
    CHECK(within);
    CHECK(means[0] == Approx(0.5).margin(0.04));
    CHECK(means[1] == Approx(0.2).margin(0.03));
    CHECK(means[2] == Approx(0.2).margin(0.01));
    CHECK(means[3] == Approx(1).margin(0.1));
    CHECK(means[4] == Approx(0.5).margin(0.02));
}

TEST_CASE("the fused pipeline equals the operators, one after another", "[images]") {
    ON_EVERY_VECTOR_WIDTH();
    // The first is never decoded at a reduced scale, and so can be noise.
    const bool reduced = GENERATE(false, true);
    const Image original = reduced ? test::waves(403, 301) : test::noise(45, 37);
    const std::vector<std::byte> file = encode_jpeg(original, 98);
    Image image = decode_jpeg(file);
    image.boxes = {{2, 3, 30, 20, 1}, {20, 10, 44, 36, 2}};
    const AugmentOptions options = test::every_step(reduced ? Size{35, 21} : Size{67, 59});
    for (std::size_t index = 0; index < 20; ++index) {
        CAPTURE(reduced, index);
        const SampleKey key{5, 1, index};
        const auto [region, place, flip, colour] =
            draw_augmentation(options, key, {image.width, image.height}, image.boxes);
        Image step = resize(crop(image, region, options.min_visible), {place.width, place.height});
        step = pad(recolour(flip ? mirror(step) : step, colour), options.size, place.left, place.top, options.fill);

        std::vector<float> fused(step.pixels.size(), NAN);
        const std::vector<Box> boxes = augment(file, image.boxes, options, key, fused);
        CHECK(distance(fused, subtract_mean(step, options.mean, options.deviation)) * 56 < (reduced ? 14 : 2.5));
        REQUIRE(boxes.size() == step.boxes.size());
        for (std::size_t box = 0; box < boxes.size(); ++box) {
            const auto numbers = [](const Box& b) { return Doubles{b.left, b.top, b.right, b.bottom, 1.0 * b.label}; };
            CHECK(distance(numbers(boxes[box]), numbers(step.boxes[box])) < 1e-3);
        }
    }
}

TEST_CASE("a box stays on its pixels through the pipeline", "[images]") {
    const int scale = GENERATE(1, 3, 9);
    const auto inside = [scale](int x, int y, int) {
        return x >= 11 * scale && x < 41 * scale && y >= 23 * scale && y < 47 * scale ? 255 : 0;
    };
    const std::vector<std::byte> file = encode_jpeg(test::picture(83 * scale, 61 * scale, inside), 100);
    const auto unit = static_cast<float>(scale);
    const std::array<Box, 1> given{{{11 * unit, 23 * unit, 41 * unit, 47 * unit, 3}}};
    constexpr int side = 56;
    const AugmentOptions options{.size = {side, side}, .pad = 0.5F, .fill = {}, .min_crop_area = 0.1F, .mirror = 0.5F};
    for (std::size_t index = 0; index < 60; ++index) {
        CAPTURE(scale, index);
        std::vector<float> out(3 * side * side);
        const std::vector<Box> boxes = augment(file, given, options, {.index = index}, out);
        REQUIRE(boxes.size() == 1);
        double mass = 0;
        double x = 0;
        double y = 0;
        for (int row = 0; row < side; ++row) {
            for (int column = 0; column < side; ++column) {
                const double white = out[row * side + column] / 255;
                mass += white;
                x += white * (column + 0.5);
                y += white * (row + 0.5);
            }
        }
        const auto [left, top, right, bottom, label] = boxes[0];
        CHECK(label == 3);
        CHECK(mass == Approx((right - left) * (bottom - top)).epsilon(0.03));
        CHECK(distance(Doubles{x / mass, y / mass}, Doubles{(left + right) / 2, (top + bottom) / 2}) < 0.2);
    }
}

TEST_CASE("pictures of any proportions fill the whole result", "[images]") {
    for (const Size from : {Size{1, 1}, Size{1, 300}, Size{300, 2}, Size{17, 9}}) {
        const std::vector<std::byte> file =
            encode_jpeg(test::picture(from.width, from.height, [](int, int, int) { return 80; }));
        for (const Size to : {Size{1, 1}, Size{2, 40}, Size{33, 1}}) {
            const AugmentOptions options{
                .size = to, .pad = 0.7F, .max_pad = 16, .fill = {80, 80, 80}, .min_crop_area = 0};
            for (std::size_t index = 0; index < 30; ++index) {
                std::vector<float> out(3 * to.width * to.height, NAN);
                augment(file, {}, options, {.index = index}, out);
                CHECK(distance(out, Doubles(out.size(), 80)) < 0.01);
            }
        }
    }
}

TEST_CASE("a folder gives classes by subfolder, and boxes from text files", "[images]") {
    const test::ScratchFolder folder;
    const std::string file = test::text_of(encode_jpeg(test::waves(40, 20)));
    for (const char* name :
         {"dog/b.JPG", "dog/images/c.jpeg", "Zebra/a.jpg", "loose.jpg", "dog/._b.jpg", ".git/d.jpg"}) {
        folder.save(name, file);
    }
    folder.save("dog/notes.md", "no picture");
    folder.save("dog/b.txt",
                "\xef\xbb\xbf"
                "3 0.5 0.5 0.5 0.25\r\n\r\n4.0\t0.25  0.25 5e-1 .5 \r\n");
    folder.save("dog/labels/c.txt", "7 0.5 0.5 1 1");
    std::filesystem::create_directory_symlink(folder.path(), folder.path() + "/dog/up");

    const Dataset dataset = jpeg_folder(folder.path(), {.size = {16, 8}}, 2);
    CHECK(dataset.classes == std::vector<std::string>{"Zebra", "dog"});
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    const Batch batch = *Loader{storage, dataset, {.batch_size = 9, .shuffle = false}}.next();
    CHECK(batch.arrays[0].shape() == Shape{4, 3, 8, 16});
    std::vector<float> alone(3 * 8 * 16);
    augment(test::bytes_of(file), {}, {.size = {16, 8}}, {}, alone);
    CHECK(batch.arrays[0].rows(3, 1).to_vector<float>() == alone);
    CHECK(batch.arrays[1].to_vector<std::int32_t>() == std::vector{0, 1, 1, -1});
    CHECK(batch.arrays[2].rows(0, 1).to_vector<float>() == std::vector<float>(10, -1));
    CHECK(batch.arrays[2].rows(1, 2).to_vector<float>() ==
          std::vector<float>{4, 3, 12, 5, 3, 0, 0, 8, 4, 4, 0, 0, 16, 8, 7, -1, -1, -1, -1, -1});

    const auto failure = [&](const std::string& name, const std::string& content) {
        const std::string path = folder.save(name, content);
        Loader loader{storage, jpeg_folder(folder.path(), {.size = {16, 8}}, 2), {.batch_size = 9}};
        std::string message = message_of<SampleError>([&] { return loader.next(); });
        CHECK(contains(message, path));
        CHECK(loader.next()->samples.size() == 3);
        std::filesystem::remove(path);
        return message;
    };
    for (const std::string line : {"1 120 80 30 30", "1 0,5 0,5 0,1 0,1", "cat .5 .5 .1 .1", "1 .5 .5 .1",
                                   "1.5 .5 .5 .1 .1", "1 .5 .5 .1 .1 .9", "1 nan .5 .1 .1", "-1 .5 .5 .1 .1"}) {
        CHECK(contains(failure("loose.txt", "0 .5 .5 .1 .1\r\n" + line), "line 2 is \"" + line));
    }
    CHECK(contains(failure("loose.txt", "0 0 0 1 1\n0 0 0 1 1\n0 0 0 1 1\n"), "more than 2 boxes"));
    CHECK(contains(failure("loose.jpg", file.substr(0, file.size() - 20)), "truncated"));
}

}  // namespace
}  // namespace rwflow::ops
