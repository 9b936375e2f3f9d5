// Keeps a checksum in a buffer's own memory, so that a block which two buffers share, or which is lost, shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rwflow::workloads {

/// Writes words derived from `checksum`: the last, one every 16 KiB, and one in each cache line of the first 16 KiB, so
/// that two large blocks which overlap are sure to meet. No word depends on the address, since a buffer may move.
/// `bytes` is not empty, and is aligned to 8.
void stamp(std::span<std::byte> bytes, std::uint64_t checksum) noexcept;

/// `kept_in(bytes.size(), checksum)` if every word is as `stamp` left it, and otherwise another value.
std::uint64_t read_stamp(std::span<const std::byte> bytes) noexcept;

/// What a buffer of that size can keep of a checksum: all, from 8 bytes on.
std::uint64_t kept_in(std::size_t size_bytes, std::uint64_t checksum) noexcept;

}  // namespace rwflow::workloads
