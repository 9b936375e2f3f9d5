// Decodes a part of a picture, in whichever format its content is.
#pragma once

#include <memory>
#include <rwflow/ops/image.hpp>

#include "ops/image/pixels.hpp"

namespace rwflow::detail {

/// Sizes and places are those of the upright picture. Every member throws `ops::ImageError`.
class PictureDecoder {
public:
    PictureDecoder() = default;
    PictureDecoder(const PictureDecoder&) = delete;
    PictureDecoder& operator=(const PictureDecoder&) = delete;
    virtual ~PictureDecoder() = default;

    [[nodiscard]] virtual ops::Size size() const noexcept = 0;
    /// Decodes `region`, at a reduced scale if the format has one at which it is at least `least`. Call it once.
    virtual Pixels decode(const ops::Rect& region, ops::Size least) = 0;
};

/// Reads the header of a JPEG or PNG file, which must outlive the decoder.
/// @throws ops::ImageError  also for other formats, and for more pixels than `options` allow.
std::unique_ptr<PictureDecoder> open_picture(std::span<const std::byte> file, const ops::JpegOptions& options);

}  // namespace rwflow::detail
