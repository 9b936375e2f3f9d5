// Encodes protobuf into a buffer. The caller makes room first, so that no field needs a check.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace rwflow::detail::trace {

/// A place in the buffer. It is a value, so that it stays in a register although bytes may alias anything.
class Encoder {
public:
    /// The most that a field with a number takes.
    static constexpr std::size_t field_bytes = 13;

    explicit Encoder(char* at) noexcept : at_{at} {}
    [[nodiscard]] char* position() const noexcept { return at_; }

    [[gnu::always_inline]] void varint(std::uint64_t value) noexcept {
        for (; value >= 0x80; value >>= 7) {
            *at_++ = static_cast<char>(value | 0x80);
        }
        *at_++ = static_cast<char>(value);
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
    void text(unsigned field, std::string_view value) noexcept {
        varint(field << 3 | 2);
        varint(value.size());
        at_ += value.copy(at_, value.size());
    }

    /// Starts a message or a packed list, and returns what `close` needs.
    [[gnu::always_inline]] char* open(unsigned field) noexcept {
        varint(field << 3 | 2);
        return ++at_;
    }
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
        std::size_t more = 0;
        for (std::size_t rest = size >> 7; rest != 0; rest >>= 7) {
            ++more;
        }
        std::memmove(start + more, start, size);
        Encoder{start - 1}.varint(size);
        return start + more + size;
    }

    char* at_;
};

}  // namespace rwflow::detail::trace
