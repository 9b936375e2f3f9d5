// Decodes PNG pictures.
#pragma once

#include "ops/image/decoder.hpp"

namespace rwflow::detail {

/// The decoder gives the stored colours in 8 bits, at full scale. It ignores transparency, gamma and colour profiles.
std::unique_ptr<PictureDecoder> open_png(std::span<const std::byte> file, bool upright);

}  // namespace rwflow::detail
