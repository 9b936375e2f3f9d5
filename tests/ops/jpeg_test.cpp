// JPEG files of every kind, written here with libjpeg itself.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
// clang-format on

#include "ops/image/jpeg.hpp"
#include "tests/ops/files.hpp"
#include "tests/ops/pictures.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

using namespace std::string_literals;
using test::bytes_of;
using test::distance;

struct Kind {
    J_COLOR_SPACE space = JCS_YCbCr;
    int across = 2;  // How many pixels share their colour.
    int down = 2;
    bool progressive = false;
    bool arithmetic = false;
    int restart_rows = 0;
    std::vector<jpeg_scan_info> scans{};
};

std::vector<Kind> every_kind() {
    return {{},
            {.across = 1, .down = 1},
            {.down = 1},
            {.across = 1},
            {.across = 4, .down = 1},
            {.progressive = true},
            {.arithmetic = true},
            {.restart_rows = 1},
            {JCS_RGB, 1, 1},
            {JCS_GRAYSCALE, 1, 1},
            {JCS_CMYK, 1, 1},
            {JCS_YCCK, 2, 2, true}};
}

std::string write(const Image& image, const Kind& kind = {}) {
    jpeg_error_mgr errors{};
    jpeg_compress_struct info{};
    info.err = jpeg_std_error(&errors);
    jpeg_create_compress(&info);
    unsigned char* file = nullptr;
    unsigned long size = 0;
    jpeg_mem_dest(&info, &file, &size);
    const bool inks = kind.space == JCS_CMYK || kind.space == JCS_YCCK;
    info.image_width = image.width;
    info.image_height = image.height;
    info.input_components = 4;
    info.in_color_space = inks ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg_set_defaults(&info);
    jpeg_set_colorspace(&info, kind.space);
    jpeg_set_quality(&info, 100, TRUE);
    info.comp_info[0].h_samp_factor = kind.across;
    info.comp_info[0].v_samp_factor = kind.down;
    info.arith_code = kind.arithmetic ? TRUE : FALSE;
    info.restart_in_rows = kind.restart_rows;
    if (kind.progressive) {
        jpeg_simple_progression(&info);
    } else if (!kind.scans.empty()) {
        info.scan_info = kind.scans.data();
        info.num_scans = static_cast<int>(kind.scans.size());
    }
    jpeg_start_compress(&info, TRUE);
    constexpr int black = 230;  // Inverted, as the inks are. No value of `waves` is larger.
    for (auto pixel = image.pixels.begin(); pixel != image.pixels.end();) {
        std::vector<JSAMPLE> row(4 * image.width, black);
        for (std::size_t at = 0; at < row.size(); at += at % 4 == 2 ? 2 : 1, ++pixel) {
            row[at] = inks ? (*pixel * 255 + black / 2) / black : *pixel;
        }
        JSAMPROW start = row.data();
        jpeg_write_scanlines(&info, &start, 1);
    }
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    std::string text(file, file + size);
    std::free(file);
    return text;
}

std::string with_orientation(const std::string& file, int value, bool big_endian) {
    const auto tag = static_cast<char>(value);
    const std::string tiff = big_endian ? "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0"s + tag + "\0\0"s
                                        : "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + tag + "\0\0\0"s;
    return "\xff\xd8\xff\xe1\0"s + static_cast<char>(8 + tiff.size()) + "Exif\0\0"s + tiff + file.substr(2);
}

std::string decoding_error(const std::string& file, const JpegOptions& options = {}) {
    return test::message_of<ImageError>([&] { return decode_jpeg(bytes_of(file), options); });
}

TEST_CASE("every kind of JPEG decodes to its picture", "[jpeg]") {
    const Image image = test::waves(251, 173);
    for (const Kind& kind : every_kind()) {
        CAPTURE(kind.space, kind.across, kind.down, kind.progressive);
        const Image expected = recolour(image, {.grey = kind.space == JCS_GRAYSCALE});
        const Image decoded = decode_jpeg(bytes_of(write(image, kind)));
        CHECK(decoded.width == image.width);
        CHECK(distance(decoded.pixels, expected.pixels) <= (kind.across * kind.down == 1 ? 4 : 10));
    }
    CHECK(distance(decode_jpeg(encode_jpeg(image, 100)).pixels, image.pixels) <= 10);
}

TEST_CASE("a region has exactly the pixels of the whole, at every scale and orientation", "[jpeg]") {
    std::minstd_rand random{1};
    const auto below = [&](int count) { return static_cast<int>(random() % count); };
    for (const Kind& kind : every_kind()) {
        const std::string plain = write(test::noise(104, 88), kind);
        for (int turn = 0; turn < 40; ++turn) {
            const int reduction = 1 << turn % 4;
            const std::string file = with_orientation(plain, 1 + below(8), false);
            detail::JpegDecoder whole{bytes_of(file), true};
            const Size size{whole.size().width / reduction, whole.size().height / reduction};
            const detail::Pixels all = whole.decode({0, 0, whole.size().width, whole.size().height}, size);
            const int left = below(size.width);
            const int top = below(size.height);
            const Size least{1 + below(size.width - left), 1 + below(size.height - top)};
            CAPTURE(kind.space, kind.across, kind.down, kind.progressive, reduction, left, top, least.width);
            const detail::Pixels part = detail::JpegDecoder{bytes_of(file), true}.decode(
                {left * reduction, top * reduction, least.width * reduction, least.height * reduction}, least);
            REQUIRE(Size{part.x.count, part.y.count} == least);
            int wrong = 0;
            for (int y = 0; y < least.height; ++y) {
                for (int x = 0; x < least.width; ++x) {
                    wrong += (part.row(y)[x] ^ all.row(top + y)[left + x]) << 8U != 0 ? 1 : 0;
                }
            }
            CHECK(wrong == 0);
        }
    }
}

TEST_CASE("EXIF orientation turns the picture upright, unless that is switched off", "[jpeg]") {
    const std::string plain = write(test::waves(203, 117));
    const Image stored = decode_jpeg(bytes_of(plain));
    for (int value = 0; value <= 9; ++value) {
        CAPTURE(value);
        const bool sideways = value >= 5 && value <= 8;
        const auto shown = [&](int x, int y, int channel) {
            // The standard names the sides on which the stored first row and first column are seen.
            const int column = sideways ? y : x;
            const int row = sideways ? x : y;
            const bool column_reversed = value == 2 || value == 3 || value == 7 || value == 8;
            const bool row_reversed = value == 3 || value == 4 || value == 6 || value == 7;
            return stored
                .pixels[3 * ((row_reversed ? 116 - row : row) * 203 + (column_reversed ? 202 - column : column)) +
                        channel];
        };
        const Image expected = sideways ? test::picture(117, 203, shown) : test::picture(203, 117, shown);
        const std::string file = with_orientation(plain, value, value % 2 == 0);
        CHECK(decode_jpeg(bytes_of(file)).pixels == expected.pixels);
        CHECK(decode_jpeg(bytes_of(file), {.upright = false}).pixels == stored.pixels);

        // No side is a multiple of the reduction, so the last pixel is a partial one, and it may come first.
        std::vector<float> small(3 * 25 * 25);
        augment(bytes_of(file), {}, {.size = {25, 25}}, {}, small);
        CHECK(distance(small, subtract_mean(resize(expected, {25, 25}), {})) < 8);
    }
}

TEST_CASE("a truncated file is an error wherever the cut and the crop are", "[jpeg]") {
    for (const Kind& kind : {Kind{}, Kind{.progressive = true}, Kind{.restart_rows = 1}, Kind{JCS_GRAYSCALE, 1, 1}}) {
        const std::string file = write(test::noise(24, 70), kind);
        for (std::size_t size = 2; size < file.size() - 4; size += 13) {
            CAPTURE(size);
            const std::string cut = file.substr(0, size);
            CHECK(contains(decoding_error(cut), "truncated"));
            CHECK_THROWS_AS(detail::JpegDecoder(bytes_of(cut), true).decode({0, 0, 8, 8}, {8, 8}), ImageError);
        }
        const std::string padded = file + "what some cameras append";
        CHECK(decode_jpeg(bytes_of(padded)).pixels == decode_jpeg(bytes_of(file)).pixels);
        CHECK_NOTHROW(detail::JpegDecoder(bytes_of(padded), true).decode({0, 0, 8, 8}, {8, 8}));
    }
}

TEST_CASE("what is no JPEG, or too much of one, is refused", "[jpeg]") {
    CHECK(contains(decoding_error(""), "it is empty"));
    CHECK(contains(decoding_error("RIFF1234WEBPVP8 "), "format WebP"));
    CHECK(contains(decoding_error("<html>"), "web page"));
    CHECK(contains(decoding_error("text"), "not a JPEG"));

    std::string file = write(test::noise(16, 16));
    CHECK(contains(decoding_error(file, {.max_pixels = 255}), "16 x 16 pixels, and the limit is 255"));
    CHECK(contains(decoding_error(file.substr(0, file.size() - 100) + "\xff\xd9"), "damaged"));
    CHECK(
        contains(decoding_error(file.replace(file.find("\xff\xc0") + 5, 4, "\xf0\0\xf0\0"s)), "61440 x 61440 pixels"));

    Kind slow{JCS_GRAYSCALE, 1, 1};
    for (int scan = 0; scan < 128; ++scan) {
        slow.scans.push_back({1, {0}, scan / 2, scan / 2, scan % 2, 1 - scan % 2});
    }
    CHECK(contains(decoding_error(write(test::noise(16, 16), slow)), "more than 100 progressive scans"));

    const test::ScratchFolder folder;
    CHECK(contains(test::message_of<ImageError>([&] { return read_jpeg(folder.save("cat.jpg", "GIF89a")); }),
                   "/cat.jpg\": it is in the format GIF"));
}

TEST_CASE("a damaged file gives a picture or an ImageError", "[jpeg]") {
    std::minstd_rand random{2};
    AugmentOptions options = test::every_step({9, 7});
    options.jpeg.max_pixels = 100'000;
    int refused = 0;
    int decoded = 0;
    for (const Kind& kind : every_kind()) {
        const std::string good = with_orientation(write(test::waves(40, 36), kind), 6, true);
        for (std::size_t index = 0; index < 200; ++index) {
            std::string file = good;
            file[random() % (index % 2 == 0 ? 220 : file.size())] = static_cast<char>(random());
            std::vector<float> out(3 * 9 * 7, NAN);
            if (test::caught<ImageError>([&] { augment(bytes_of(file), {}, options, {.index = index}, out); })) {
                ++refused;
            } else {
                decoded += distance(out, out) == 0 ? 1 : 0;
            }
        }
    }
    CHECK(refused > 100);
    CHECK(refused + decoded == 200 * static_cast<int>(every_kind().size()));
}

}  // namespace
}  // namespace rwflow::ops
