// The only file that includes libjpeg-turbo.
#include "ops/image/jpeg.hpp"

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <string>
#include <string_view>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "engine/base/scope_exit.hpp"
#include "ops/image/checks.hpp"
#include "ops/image/orientation.hpp"

namespace rwflow::detail {
namespace {

// Encoders write about ten. Each costs a pass over the whole picture, however few bytes it takes.
constexpr int max_scans = 100;
constexpr int max_reduction = 8;
// Smooth upsampling of colour looks at neighbours, which a cropped row lacks at its ends.
constexpr int margin_pixels = 2;
constexpr int rows_per_read = 16;

/// libjpeg's calls must not return from an error, and exceptions may not cross C.
struct Errors : jpeg_error_mgr {
    Errors() : jpeg_error_mgr{} {
        jpeg_std_error(this);
        error_exit = [](j_common_ptr info) { std::longjmp(static_cast<Errors*>(info->err)->escape, 1); };
        emit_message = [](j_common_ptr info, int level) {
            // After any other warning, libjpeg makes up pixels.
            constexpr std::array harmless{JWRN_ADOBE_XFORM, JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR, JWRN_NOT_SEQUENTIAL};
            if (level < 0 && std::ranges::find(harmless, info->err->msg_code) == harmless.end()) {
                info->err->error_exit(info);
            }
        };
    }

    /// `calls` may hold nothing that has a destructor.
    template <class Info, class Calls>
    void guard(Info& info, Calls calls) {
        if (setjmp(escape) != 0) {
            fail(reinterpret_cast<j_common_ptr>(&info));
        }
        calls();
    }

    [[noreturn]] void fail(j_common_ptr info) const {
        if (too_many_scans) {
            throw ops::ImageError{"it has more than " + std::to_string(max_scans) +
                                  " progressive scans, which is the limit. Save it again."};
        }
        if (msg_code == JERR_OUT_OF_MEMORY) {
            throw std::bad_alloc{};
        }
        if (msg_code == JWRN_JPEG_EOF) {
            throw ops::ImageError{"its JPEG data is truncated. Copy it again, or remove it."};
        }
        std::array<char, JMSG_LENGTH_MAX> text{};
        format_message(info, text.data());
        throw ops::ImageError{"its JPEG data is damaged, or of a kind that libjpeg-turbo lacks (" +
                              std::string{text.data()} + "). Save it again, or remove it."};
    }

    std::jmp_buf escape{};
    bool too_many_scans = false;
};

void limit_scans(j_common_ptr info) {
    if (reinterpret_cast<j_decompress_ptr>(info)->input_scan_number > max_scans) {
        static_cast<Errors*>(info->err)->too_many_scans = true;
        info->err->error_exit(info);
    }
}

/// The inks are stored inverted, as Adobe's programs and libjpeg write them.
void cmyk_to_rgb(Pixels& pixels) {
    for (int y = 0; y < pixels.y.count; ++y) {
        auto* bytes = reinterpret_cast<std::uint8_t*>(pixels.row(y));
        for (int x = 0; x < pixels.x.count; ++x, bytes += 4) {
            for (int channel = 0; channel < 3; ++channel) {
                bytes[channel] = static_cast<std::uint8_t>((bytes[channel] * bytes[3] + 127) / 255);
            }
        }
    }
}

PixelSpan reduced(int first, int count, int reduction) {
    const int low = first / reduction;
    const int high = (first + count + reduction - 1) / reduction;
    const double scale = 1.0 / reduction;
    return {low, high - low, first * scale - low, (first + count) * scale - low};
}

}  // namespace

struct JpegDecoder::State {
    State() { info.err = &errors; }
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() { jpeg_destroy_decompress(&info); }

    void read_rows(Pixels& pixels) {
        for (int y = 0; y < pixels.y.count;) {
            std::array<JSAMPROW, rows_per_read> rows{};
            const int count = std::min(rows_per_read, pixels.y.count - y);
            for (int index = 0; index < count; ++index) {
                rows[index] = reinterpret_cast<JSAMPROW>(pixels.row(y + index));
            }
            y += static_cast<int>(jpeg_read_scanlines(&info, rows.data(), count));
        }
    }

    /// Finds a truncation below the region. Skipping the last row too would read nothing.
    void read_to_end() {
        if (info.output_scanline < info.output_height) {
            jpeg_skip_scanlines(&info, info.output_height - info.output_scanline - 1);
            auto* common = reinterpret_cast<j_common_ptr>(&info);
            jpeg_read_scanlines(&info, info.mem->alloc_sarray(common, JPOOL_IMAGE, info.output_width * 4, 1), 1);
        }
    }

    Errors errors;
    jpeg_progress_mgr progress{};
    jpeg_decompress_struct info{};
    Orientation orientation;
    bool has_end_mark = false;
};

JpegDecoder::JpegDecoder(std::span<const std::byte> file, bool upright) : state_{std::make_unique<State>()} {
    const std::string_view text{reinterpret_cast<const char*>(file.data()), file.size()};
    State& state = *state_;
    jpeg_decompress_struct& info = state.info;
    state.has_end_mark = text.ends_with("\xff\xd9");
    state.progress.progress_monitor = limit_scans;
    state.errors.guard(info, [&] {
        jpeg_create_decompress(&info);
        info.progress = &state.progress;
        jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(file.data()), file.size());
        if (upright) {
            jpeg_save_markers(&info, JPEG_APP0 + 1, 0xffff);
        }
        jpeg_read_header(&info, TRUE);
    });
    for (jpeg_saved_marker_ptr marker = info.marker_list; marker != nullptr; marker = marker->next) {
        state.orientation.read_exif({marker->data, marker->data_length});
    }
}

JpegDecoder::~JpegDecoder() = default;

ops::Size JpegDecoder::size() const noexcept {
    const jpeg_decompress_struct& info = state_->info;
    return state_->orientation.turn({static_cast<int>(info.image_width), static_cast<int>(info.image_height)});
}

Pixels JpegDecoder::decode(const ops::Rect& region, ops::Size least) {
    State& state = *state_;
    jpeg_decompress_struct& info = state.info;
    int reduction = max_reduction;
    while (reduction > 1 && (region.width < least.width * reduction || region.height < least.height * reduction)) {
        reduction /= 2;
    }
    const ops::Rect stored = state.orientation.stored(region, size());
    PixelSpan columns = reduced(stored.left, stored.width, reduction);
    PixelSpan rows = reduced(stored.top, stored.height, reduction);

    const bool cmyk = info.jpeg_color_space == JCS_CMYK || info.jpeg_color_space == JCS_YCCK;
    info.out_color_space = cmyk ? JCS_CMYK : JCS_EXT_RGBX;
    info.scale_num = 1;
    info.scale_denom = reduction;
    JDIMENSION left = std::max(columns.first - margin_pixels, 0);
    JDIMENSION width = 0;
    state.errors.guard(info, [&] {
        jpeg_start_decompress(&info);
        width = std::min<JDIMENSION>(columns.first + columns.count + margin_pixels, info.output_width) - left;
        jpeg_crop_scanline(&info, &left, &width);  // Widens it to the left, to the edge of a block.
        if (rows.first > 0) {
            jpeg_skip_scanlines(&info, rows.first);
        }
    });
    Pixels pixels{static_cast<int>(width), rows.count};
    state.errors.guard(info, [&] {
        state.read_rows(pixels);
        if (!state.has_end_mark) {
            state.read_to_end();
        }
    });
    columns.first -= static_cast<int>(left);
    rows.first = 0;
    pixels.x = columns;
    pixels.y = rows;
    if (cmyk) {
        cmyk_to_rgb(pixels);
    }
    return state.orientation.upright(std::move(pixels));
}

}  // namespace rwflow::detail

namespace rwflow::ops {

std::vector<std::byte> encode_jpeg(const Image& image, int quality) {
    detail::check_image("encode", image);
    if (quality < 1 || quality > 100 || std::max(image.width, image.height) > JPEG_MAX_DIMENSION) {
        throw std::invalid_argument{"cannot encode " + detail::size_text({image.width, image.height}) +
                                    " pixels at quality " + std::to_string(quality) +
                                    ": JPEG takes sides up to 65500, and a quality from 1 to 100"};
    }
    // Appends to a vector, since libjpeg's own destination in memory is not safe to free after an error.
    struct Destination : jpeg_destination_mgr {
        std::vector<std::byte> file;
    } destination{};
    destination.init_destination = [](j_compress_ptr info) { info->dest->empty_output_buffer(info); };
    destination.term_destination = [](j_compress_ptr /*info*/) {};
    destination.empty_output_buffer = [](j_compress_ptr info) -> boolean {
        auto& self = *static_cast<Destination*>(info->dest);
        const std::size_t used = self.file.size();
        try {
            self.file.resize(2 * used + BUFSIZ);
        } catch (const std::bad_alloc&) {
        }
        if (self.file.size() == used) {
            ERREXIT(info, JERR_OUT_OF_MEMORY);
        }
        self.next_output_byte = reinterpret_cast<JOCTET*>(self.file.data() + used);
        self.free_in_buffer = self.file.size() - used;
        return TRUE;
    };
    detail::Errors errors;
    jpeg_compress_struct info{};
    info.err = &errors;
    const detail::ScopeExit destroy{[&] { jpeg_destroy_compress(&info); }};
    errors.guard(info, [&] {
        jpeg_create_compress(&info);
        info.dest = &destination;
        info.image_width = image.width;
        info.image_height = image.height;
        info.input_components = 3;
        info.in_color_space = JCS_RGB;
        jpeg_set_defaults(&info);
        jpeg_set_quality(&info, quality, TRUE);
        jpeg_start_compress(&info, TRUE);
        while (info.next_scanline < info.image_height) {
            auto* row = const_cast<JSAMPROW>(&image.pixels[std::size_t{3} * info.next_scanline * info.image_width]);
            jpeg_write_scanlines(&info, &row, 1);
        }
        jpeg_finish_compress(&info);
    });
    destination.file.resize(destination.file.size() - destination.free_in_buffer);
    return std::move(destination.file);
}

}  // namespace rwflow::ops
