// Bytes to scaled floats, in one vectorised pass.
#pragma once

#include <cstdint>
#include <span>

namespace rwflow::detail {

/// `out[i] = bytes[i] * scale + offset`, rounded twice, so that every processor gives the same bits.
void widen(const std::uint8_t* bytes, float scale, float offset, std::span<float> out);

}  // namespace rwflow::detail
