// Encodes protobuf into a buffer. The caller makes room first, so that no field needs a check.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace rwflow::detail::trace {

/// A place in the buffer. It is a value, so that it stays in a register although bytes may alias anything.
class Encoder {
public:
    /// The most that a field with a number takes.
    static constexpr std::size_t field_bytes = 13;

    explicit Encoder(char* at) noexcept : at_{at} {}
    [[nodiscard]] char* position() const noexcept { return at_; }

    /// Seven bits of the value in each byte. It must be below 2^28.
    static constexpr std::uint32_t spread(std::uint32_t value) noexcept {
        value += (value & 0xfffc000U) * 3;
        return value + (value & 0x3f803f80U);
    }
    /// Writes eight bytes, and keeps the first `size`.
    [[gnu::always_inline]] void word(std::uint64_t bytes, std::size_t size) noexcept {
        bytes = std::endian::native == std::endian::little ? bytes : __builtin_bswap64(bytes);
        std::memcpy(at_, &bytes, sizeof bytes);
        at_ += size;
    }

    [[gnu::always_inline]] void varint(std::uint64_t value) noexcept {
        if (value < 0x80) {
            *at_++ = static_cast<char>(value);
            return;
        }
        for (; value >> 28 != 0; value >>= 28)
            [[unlikely]] { word(spread(value & 0xfffffffU) | 0x80808080U, 4); }
        const auto more =
            static_cast<unsigned>(31 - std::countl_zero(static_cast<std::uint32_t>(value) | 1)) * 37 >> 8;  // Over 7.
        word(spread(static_cast<std::uint32_t>(value)) | 0x808080U >> (24 - 8 * (more & 3)), more + 1);
    }
    [[gnu::always_inline]] void number(unsigned field, std::uint64_t value) noexcept {
        varint(field << 3);
        varint(value);
    }
    [[gnu::always_inline]] void unless_zero(unsigned field, std::uint64_t value) noexcept {
        if (value != 0) {
            number(field, value);
        }
    }
    [[gnu::always_inline]] void text(unsigned field, std::string_view value) noexcept {
        varint(field << 3 | 2);
        varint(value.size());
        at_ += value.copy(at_, value.size());
    }

    /// A packed list, unless it is empty.
    [[gnu::always_inline]] void list(unsigned field, std::span<const std::uint64_t> values) noexcept {
        if (!values.empty()) {
            char* start = open(field);
            for (const std::uint64_t value : values) {
                varint(value);
            }
            close(start);
        }
    }

    /// Starts a message or a packed list, and returns what `close` needs.
    [[gnu::always_inline]] char* open(unsigned field) noexcept {
        varint(field << 3 | 2);
        return ++at_;
    }
    /// For one that cannot have 128 bytes.
    [[gnu::always_inline]] void close_short(char* start) const noexcept { start[-1] = static_cast<char>(at_ - start); }
    [[gnu::always_inline]] void close(char* start) noexcept {
        const auto size = static_cast<std::size_t>(at_ - start);
        if (size < 0x80) [[likely]] {
            start[-1] = static_cast<char>(size);
        } else {
            at_ = close_long(start, size);
        }
    }

private:
    [[gnu::noinline]] static char* close_long(char* start, std::size_t size) noexcept {
        std::array<char, 16> length{};
        Encoder apart{length.data()};  // It may write past its end.
        apart.varint(size);
        const auto more = static_cast<std::size_t>(apart.position() - length.data()) - 1;
        std::memmove(start + more, start, size);
        std::memcpy(start - 1, length.data(), more + 1);
        return start + more + size;
    }

    char* at_;
};

/// Encodes numbers that lie close to the last one, such as times, by changing only its low bytes.
class NearbyNumbers {
public:
    [[gnu::always_inline]] void put(Encoder& out, unsigned field, std::uint64_t value) noexcept {
        if (value >> 14 != high_ && !learn(value)) [[unlikely]] {
            out.number(field, value);
            return;
        }
        out.varint(field << 3);
        out.word(bytes_ | (value & 0x7f) | (value << 1 & 0x7f00), size_);
    }

private:
    [[gnu::noinline]] bool learn(std::uint64_t value) noexcept {
        if (value >> 14 == 0 || value >> 56 != 0) {
            return false;
        }
        high_ = value >> 14;
        bytes_ = 0x80;
        size_ = 2;
        for (std::uint64_t rest = high_; rest != 0; rest >>= 7, ++size_) {
            bytes_ |= ((rest & 0x7f) << 8 | 0x80) << 8 * (size_ - 1);
        }
        return true;
    }

    std::uint64_t high_ = UINT64_MAX;
    std::uint64_t bytes_ = 0;
    std::size_t size_ = 0;
};

}  // namespace rwflow::detail::trace
