// Decodes a part of a JPEG picture at a reduced scale.
#pragma once

#include <memory>
#include <rwflow/ops/image.hpp>

#include "ops/image/pixels.hpp"

namespace rwflow::detail {

/// Sizes and places are those of the upright picture. Every member throws `ops::ImageError`.
class JpegDecoder {
public:
    /// Reads the header. `file` must outlive the decoder.
    JpegDecoder(std::span<const std::byte> file, const ops::JpegOptions& options);
    JpegDecoder(const JpegDecoder&) = delete;
    JpegDecoder& operator=(const JpegDecoder&) = delete;
    ~JpegDecoder();

    [[nodiscard]] ops::Size size() const noexcept;

    /// Decodes `region` at the smallest of the scales 1, 1/2, 1/4 and 1/8 at which it is at least `least`.
    /// Call it once.
    Pixels decode(const ops::Rect& region, ops::Size least);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace rwflow::detail
