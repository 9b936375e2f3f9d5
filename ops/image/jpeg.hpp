// Decodes a part of a JPEG picture at a reduced scale.
#pragma once

#include "ops/image/decoder.hpp"

namespace rwflow::detail {

class JpegDecoder final : public PictureDecoder {
public:
    /// Reads the header. `file` must outlive the decoder.
    JpegDecoder(std::span<const std::byte> file, bool upright);
    ~JpegDecoder() override;

    [[nodiscard]] ops::Size size() const noexcept override;
    /// The scale is the smallest of 1, 1/2, 1/4 and 1/8 that will do.
    Pixels decode(const ops::Rect& region, ops::Size least) override;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace rwflow::detail
