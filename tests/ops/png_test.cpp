// PNG files of every kind, written here with libpng itself.
#include <png.h>

#include "tests/ops/pictures.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

struct PngKind {
    int colour = PNG_COLOR_TYPE_RGB;
    int bits = 8;
    int interlace = PNG_INTERLACE_NONE;
    int orientation = 1;
};

/// Grey and indexed files take the red channel. Every pixel that can be is transparent.
std::string write_png(const Image& image, const PngKind& kind = {}) {
    std::string file;
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
    png_infop info = png_create_info_struct(png);
    const auto append = [](png_structp self, png_bytep bytes, std::size_t count) {
        static_cast<std::string*>(png_get_io_ptr(self))->append(reinterpret_cast<char*>(bytes), count);
    };
    png_set_write_fn(png, &file, append, [](png_structp) {});
    png_set_IHDR(png, info, image.width, image.height, kind.bits, kind.colour, kind.interlace, 0, 0);
    const bool indexed = kind.colour == PNG_COLOR_TYPE_PALETTE;
    if (indexed) {
        std::array<png_color, 256> greys{};
        for (std::size_t index = 0; index < greys.size(); ++index) {
            greys[index].red = greys[index].green = greys[index].blue = static_cast<png_byte>(index);
        }
        png_set_PLTE(png, info, greys.data(), greys.size());
        png_set_tRNS(png, info, std::array<png_byte, 256>{}.data(), 256, nullptr);
    }
    std::array<png_byte, 22> exif{'M', 'M', 0, '*', 0, 0, 0, 8, 0, 1, 1, 0x12, 0, 3, 0, 0, 0, 1};
    exif[19] = static_cast<png_byte>(kind.orientation);
    png_set_eXIf_1(png, info, exif.size(), exif.data());
    png_write_info(png, info);
    png_set_packing(png);
    const int colours = (kind.colour & PNG_COLOR_MASK_COLOR) != 0 && !indexed ? 3 : 1;
    for (int pass = png_set_interlace_handling(png); pass > 0; --pass) {
        for (int y = 0; y < image.height; ++y) {
            std::vector<png_byte> row;
            for (int x = 0; x < image.width; ++x) {
                for (int channel = 0; channel < png_get_channels(png, info); ++channel) {
                    const int value = channel < colours ? image.pixels[3 * (y * image.width + x) + channel] : 0;
                    row.insert(row.end(), kind.bits == 16 ? 2 : 1, value >> std::max(8 - kind.bits, 0));
                }
            }
            png_write_row(png, row.data());
        }
    }
    png_write_end(png, nullptr);
    png_destroy_write_struct(&png, &info);
    return file;
}

TEST_CASE("every kind of PNG decodes to its stored colours", "[png]") {
    const Image colours = test::noise(19, 11);
    const Image greys = test::picture(19, 11, [](int x, int y, int) { return 85 * ((x + y * y) % 4); });
    for (const int interlace : {PNG_INTERLACE_NONE, PNG_INTERLACE_ADAM7}) {
        const auto decoded = [&](const Image& image, int colour, int bits) {
            return decode_jpeg(test::bytes_of(write_png(image, {colour, bits, interlace}))).pixels;
        };
        for (const int bits : {8, 16}) {
            CAPTURE(interlace, bits);
            CHECK(decoded(colours, PNG_COLOR_TYPE_RGB, bits) == colours.pixels);
            CHECK(decoded(colours, PNG_COLOR_TYPE_RGBA, bits) == colours.pixels);
            CHECK(decoded(greys, PNG_COLOR_TYPE_GRAY, bits) == greys.pixels);
            CHECK(decoded(greys, PNG_COLOR_TYPE_GA, bits) == greys.pixels);
        }
        CHECK(decoded(greys, PNG_COLOR_TYPE_GRAY, 2) == greys.pixels);
        CHECK(decoded(greys, PNG_COLOR_TYPE_PALETTE, 8) == greys.pixels);
    }
}

TEST_CASE("the fused pipeline crops a PNG picture after turning it upright", "[png]") {
    const Image stored = test::waves(60, 44);
    const Image turned = test::picture(
        44, 60, [&](int x, int y, int channel) { return stored.pixels[3 * ((43 - x) * 60 + y) + channel]; });
    const AugmentOptions options{.size = {12, 10}, .min_crop_area = 0.1F};
    for (const auto& [orientation, upright] : {std::pair{1, stored}, std::pair{6, turned}}) {
        const std::string file = write_png(stored, {.orientation = orientation});
        CHECK(decode_jpeg(test::bytes_of(file), {.upright = false}).pixels == stored.pixels);
        for (std::size_t index = 0; index < 8; ++index) {
            const Rect region = draw_augmentation(options, {.index = index}, {upright.width, upright.height}).crop;
            std::vector<float> out(3 * 12 * 10);
            augment(test::bytes_of(file), {}, options, {.index = index}, out);
            CHECK(test::distance(out, subtract_mean(resize(crop(upright, region), options.size), {})) < 1);
        }
    }
}

TEST_CASE("a PNG file that is truncated, damaged or too large is refused", "[png]") {
    const auto refusal = [](const std::string& file, const JpegOptions& options = {}) {
        return test::message_of<ImageError>([&] { return decode_jpeg(test::bytes_of(file), options); });
    };
    std::string file = write_png(test::noise(9, 9));
    for (std::size_t size = 4; size < file.size(); size += 7) {
        CHECK(contains(refusal(file.substr(0, size)), "PNG data is truncated"));
    }
    CHECK(contains(refusal(file, {.max_pixels = 80}), "9 x 9 pixels, and the limit is 80"));
    file[file.size() / 2] ^= 1;
    CHECK(contains(refusal(file), "PNG data is damaged"));
}

}  // namespace
}  // namespace rwflow::ops
