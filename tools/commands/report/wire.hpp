// Reads the fields of a protobuf message.
//
//     for (Fields fields{bytes}; fields.next();) { if (fields.number() == 8) { time = fields.value(); } }
#pragma once

#include <cstdint>
#include <exception>
#include <string_view>

namespace rwflow::report {

struct Damaged : std::exception {};

/// Takes a varint off the front. False if `bytes` ends first, or it is too long.
inline bool take_varint(std::string_view& bytes, std::uint64_t& value) noexcept {
    value = 0;
    for (std::size_t at = 0; at < bytes.size() && at < 10; ++at) {
        const auto byte = static_cast<unsigned char>(bytes[at]);
        value |= std::uint64_t{byte & 0x7fU} << (7 * at);
        if (byte < 0x80) {
            bytes.remove_prefix(at + 1);
            return true;
        }
    }
    return false;
}

inline std::uint64_t take_varint(std::string_view& bytes) {
    std::uint64_t value = 0;
    if (!take_varint(bytes, value)) {
        throw Damaged{};
    }
    return value;
}

class Fields {
public:
    explicit Fields(std::string_view message) noexcept : rest_{message} {}

    /// @throws Damaged
    bool next() {
        enum : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };
        if (rest_.empty()) {
            return false;
        }
        const std::uint64_t tag = take_varint(rest_);
        const std::uint64_t type = tag & 7U;
        number_ = tag >> 3U;
        value_ = type == varint ? take_varint(rest_) : 0;
        const std::uint64_t size = type == varint      ? 0
                                   : type == delimited ? take_varint(rest_)
                                   : type == fixed64   ? 8
                                   : type == fixed32   ? 4
                                                       : UINT64_MAX;
        if (size > rest_.size()) {
            throw Damaged{};
        }
        bytes_ = {rest_.data(), size};
        rest_.remove_prefix(size);
        return true;
    }

    [[nodiscard]] std::uint64_t number() const noexcept { return number_; }
    /// 0 unless the field is a varint.
    [[nodiscard]] std::uint64_t value() const noexcept { return value_; }
    /// Empty if it is one.
    [[nodiscard]] std::string_view bytes() const noexcept { return bytes_; }

private:
    std::string_view rest_;
    std::uint64_t number_ = 0;
    std::uint64_t value_ = 0;
    std::string_view bytes_;
};

}  // namespace rwflow::report
