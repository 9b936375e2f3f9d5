#include "ops/image/decoder.hpp"

#include "ops/image/checks.hpp"
#include "ops/image/jpeg.hpp"
#include "ops/image/png.hpp"
#include "ops/io/file_kind.hpp"

namespace rwflow::detail {
namespace {

std::unique_ptr<PictureDecoder> decoder_for(std::span<const std::byte> file, bool upright) {
    if (file.empty()) {
        throw ops::ImageError{"it is empty. Copy it again, or remove it."};
    }
    const std::optional<FileKind> kind = file_kind({reinterpret_cast<const char*>(file.data()), file.size()});
    if (!kind) {
        throw ops::ImageError{"it is not a JPEG or PNG file. Convert it, or remove it."};
    }
    if (kind->name == "JPEG") {
        return std::make_unique<JpegDecoder>(file, upright);
    }
    if (kind->name == "PNG") {
        return open_png(file, upright);
    }
    const std::string name{kind->name};
    throw ops::ImageError{kind->family == FileKind::Family::unreadable
                              ? name
                              : "it is in the format " + name + ", not JPEG or PNG. Convert it."};
}

}  // namespace

std::unique_ptr<PictureDecoder> open_picture(std::span<const std::byte> file, const ops::JpegOptions& options) {
    std::unique_ptr<PictureDecoder> decoder = decoder_for(file, options.upright);
    const ops::Size size = decoder->size();
    if (static_cast<std::size_t>(size.width) * size.height > options.max_pixels) {
        throw ops::ImageError{"it has " + size_text(size) + " pixels, and the limit is " +
                              std::to_string(options.max_pixels) +
                              ". Make it smaller, or raise JpegOptions::max_pixels."};
    }
    return decoder;
}

}  // namespace rwflow::detail
