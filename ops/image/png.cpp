// The only file that includes libpng.
#include "ops/image/png.hpp"

#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>

#include "ops/image/checks.hpp"
#include "ops/image/orientation.hpp"

namespace rwflow::detail {
namespace {

class PngDecoder final : public PictureDecoder {
public:
    explicit PngDecoder(std::span<const std::byte> file) noexcept : rest_{file} {}
    ~PngDecoder() override { png_destroy_read_struct(&png_, &info_, nullptr); }

    void read_header(bool upright) {
        png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {});
        info_ = png_create_info_struct(png_);
        if (info_ == nullptr) {
            throw std::bad_alloc{};
        }
        guard([&] {
            png_set_read_fn(png_, this, on_read);
            png_read_info(png_, info_);
        });
        stored_ = {static_cast<int>(png_get_image_width(png_, info_)),
                   static_cast<int>(png_get_image_height(png_, info_))};
        if (std::max(stored_.width, stored_.height) > max_side) {
            throw ops::ImageError{"it has " + size_text(stored_) + " pixels, and the limit for a side is " +
                                  std::to_string(max_side) + ". Make it smaller."};
        }
        png_uint_32 exif_bytes = 0;
        if (png_bytep exif = nullptr; upright && png_get_eXIf_1(png_, info_, &exif_bytes, &exif) != 0) {
            orientation_.read_tiff({exif, exif_bytes});
        }
    }

    [[nodiscard]] ops::Size size() const noexcept override { return orientation_.turn(stored_); }

    Pixels decode(const ops::Rect& region, ops::Size /*least*/) override {
        Pixels pixels{stored_.width, stored_.height};
        guard([&] {
            png_set_expand(png_);
            png_set_scale_16(png_);
            png_set_gray_to_rgb(png_);
            png_set_filler(png_, 0, PNG_FILLER_AFTER);  // Where there is no alpha to take the fourth byte.
            const int passes = png_set_interlace_handling(png_);
            png_read_update_info(png_, info_);
            for (int pass = 0; pass < passes; ++pass) {
                for (int y = 0; y < stored_.height; ++y) {
                    png_read_row(png_, reinterpret_cast<png_bytep>(pixels.row(y)), nullptr);
                }
            }
            png_read_end(png_, nullptr);
        });
        const auto [left, top, width, height] = orientation_.stored(region, size());
        pixels.x = {left, width, 0, static_cast<double>(width)};
        pixels.y = {top, height, 0, static_cast<double>(height)};
        return orientation_.upright(std::move(pixels));
    }

private:
    /// libpng's calls must not return from an error, and exceptions may not cross C.
    static void on_error(png_structp png, png_const_charp text) {
        auto& cause = static_cast<PngDecoder*>(png_get_error_ptr(png))->cause_;
        static_cast<void>(std::snprintf(cause.data(), cause.size(), "%s", text));
        png_longjmp(png, 1);
    }

    static void on_read(png_structp png, png_bytep out, std::size_t count) {
        auto& self = *static_cast<PngDecoder*>(png_get_io_ptr(png));
        if (count > self.rest_.size()) {
            self.truncated_ = true;
            png_error(png, "");
        }
        std::memcpy(out, self.rest_.data(), count);
        self.rest_ = self.rest_.subspan(count);
    }

    /// `calls` may hold nothing that has a destructor.
    template <class Calls>
    void guard(Calls calls) {
        if (setjmp(png_jmpbuf(png_)) != 0) {
            throw ops::ImageError{truncated_ ? "its PNG data is truncated. Copy it again, or remove it."
                                             : "its PNG data is damaged (" + std::string{cause_.data()} +
                                                   "). Save it again, or remove it."};
        }
        calls();
    }

    std::span<const std::byte> rest_;
    png_structp png_ = nullptr;
    png_infop info_ = nullptr;
    ops::Size stored_;
    Orientation orientation_;
    bool truncated_ = false;
    std::array<char, 200> cause_{};
};

}  // namespace

std::unique_ptr<PictureDecoder> open_png(std::span<const std::byte> file, bool upright) {
    auto decoder = std::make_unique<PngDecoder>(file);
    decoder->read_header(upright);
    return decoder;
}

}  // namespace rwflow::detail
