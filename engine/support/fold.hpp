// A 64-bit checksum that depends on the order of its input. It is not cryptographic.
#pragma once

#include <cstdint>

namespace rwflow::detail {

/// The finaliser of SplitMix64, applied to a sum that tells its two arguments apart.
constexpr std::uint64_t fold(std::uint64_t checksum, std::uint64_t value) noexcept {
    std::uint64_t bits = (checksum + 1) * 0x9e3779b97f4a7c15U + value;
    bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27U) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31U;
}

}  // namespace rwflow::detail
