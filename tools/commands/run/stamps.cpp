#include "tools/commands/run/stamps.hpp"

#include <algorithm>
#include <cstring>

#include "tools/commands/run/checksum.hpp"

namespace rwflow::workloads {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uint64_t);

/// Calls `visit` with the offset of every stamped word but the first.
template <class Visit>
void for_each_further_word(std::span<const std::byte> bytes, Visit visit) {
    constexpr std::size_t line_bytes = 64;
    constexpr std::size_t stride_bytes = std::size_t{16} << 10;
    if (bytes.size() < 2 * word_bytes) {
        return;
    }
    const std::size_t last = (bytes.size() / word_bytes - 1) * word_bytes;
    for (std::size_t offset = line_bytes; offset < last; offset += offset < stride_bytes ? line_bytes : stride_bytes) {
        visit(offset);
    }
    visit(last);
}

}  // namespace

void stamp(std::span<std::byte> bytes, std::uint64_t checksum) noexcept {
    std::memcpy(bytes.data(), &checksum, std::min(bytes.size(), word_bytes));
    for_each_further_word(bytes, [&](std::size_t offset) {
        const std::uint64_t word = fold(checksum, offset);
        std::memcpy(&bytes[offset], &word, word_bytes);
    });
}

std::uint64_t read_stamp(std::span<const std::byte> bytes) noexcept {
    std::uint64_t checksum = 0;
    std::memcpy(&checksum, bytes.data(), std::min(bytes.size(), word_bytes));
    bool intact = true;
    for_each_further_word(bytes, [&](std::size_t offset) {
        std::uint64_t word = 0;
        std::memcpy(&word, &bytes[offset], word_bytes);
        intact = intact && word == fold(checksum, offset);
    });
    return intact ? checksum : ~checksum;
}

std::uint64_t kept_in(std::size_t size_bytes, std::uint64_t checksum) noexcept {
    std::uint64_t kept = 0;
    std::memcpy(&kept, &checksum, std::min(size_bytes, word_bytes));
    return kept;
}

}  // namespace rwflow::workloads
