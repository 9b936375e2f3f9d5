// A 64-bit checksum that depends on the order of its input. It is not cryptographic.
#pragma once

#include <cstdint>
#include <string_view>

namespace rwflow::detail {

/// The finaliser of SplitMix64, applied to a sum that tells its two arguments apart.
constexpr std::uint64_t fold(std::uint64_t checksum, std::uint64_t value) noexcept {
    std::uint64_t bits = (checksum + 1) * 0x9e3779b97f4a7c15U + value;
    bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27U) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31U;
}

/// FNV-1a, which does not depend on how the text is cut into parts.
constexpr std::uint64_t fold_text(std::string_view text, std::uint64_t checksum = 0xcbf29ce484222325U) noexcept {
    for (const char letter : text) {
        checksum = (checksum ^ static_cast<unsigned char>(letter)) * 0x100000001b3U;
    }
    return checksum;
}

}  // namespace rwflow::detail
