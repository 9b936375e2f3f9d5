// The fused pipeline, for a caller that needs the picture's size first.
#pragma once

#include "ops/image/decoder.hpp"

namespace rwflow::detail {

/// As `ops::augment`, with a decoder that has only read its header.
std::vector<ops::Box> augment_decoded(PictureDecoder& decoder, std::span<const ops::Box> boxes,
                                      const ops::AugmentOptions& options, const ops::SampleKey& key,
                                      std::span<float> out);

}  // namespace rwflow::detail
