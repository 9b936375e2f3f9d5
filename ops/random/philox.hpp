// Random bits as a function of a seed, a stream and a position: Random123's Philox4x32-10.
#pragma once

#include <array>
#include <cstdint>

#include <rwflow/detail/host_device.hpp>

#define R123_CUDA_DEVICE RWFLOW_HOST_DEVICE
#include <Random123/philox.h>

namespace rwflow::detail {

using RandomWords = std::array<std::uint32_t, 4>;

/// The seed is Philox's key. The position is the low half of its counter, and the stream the high half.
RWFLOW_HOST_DEVICE inline RandomWords philox(std::uint64_t seed, std::uint64_t stream, std::uint64_t position) {
    const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
    const philox4x32_ctr_t counter{{low(position), low(position >> 32), low(stream), low(stream >> 32)}};
    const philox4x32_ctr_t bits = philox4x32_R(10, counter, philox4x32_key_t{{low(seed), low(seed >> 32)}});
    return {bits.v[0], bits.v[1], bits.v[2], bits.v[3]};
}

/// In [0, 1), from the top 24 bits.
RWFLOW_HOST_DEVICE inline float unit_float(std::uint32_t word) {
    return static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24F;
}

/// In [0, 1), from the top 53 bits.
RWFLOW_HOST_DEVICE inline double unit_double(std::uint32_t high, std::uint32_t low) {
    return static_cast<double>(static_cast<std::int64_t>((std::uint64_t{high} << 32 | low) >> 11)) * 0x1p-53;
}

}  // namespace rwflow::detail
