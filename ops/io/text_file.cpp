#include "ops/io/text_file.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>

#include "ops/io/file_kind.hpp"

namespace rwflow::detail {
namespace {

constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

void append_utf8(std::string& text, char32_t code) {
    constexpr std::array<char32_t, 4> lead{0x00, 0xc0, 0xe0, 0xf0};
    constexpr std::array<char32_t, 3> first_longer{0x80, 0x800, 0x10000};
    auto following = static_cast<std::size_t>(std::upper_bound(first_longer.begin(), first_longer.end(), code) -
                                              first_longer.begin());
    text += static_cast<char>(lead.at(following) | code >> (6 * following));
    while (following-- > 0) {
        text += static_cast<char>(0x80U | (code >> (6 * following) & 0x3fU));
    }
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
    const auto next_unit = [&]() -> char32_t {
        if (bytes.size() < 2) {
            throw std::invalid_argument{"its UTF-16 text is truncated"};
        }
        const char32_t first = static_cast<unsigned char>(bytes[0]);
        const char32_t second = static_cast<unsigned char>(bytes[1]);
        bytes.remove_prefix(2);
        return big_endian ? first << 8U | second : second << 8U | first;
    };
    std::string text;
    text.reserve(bytes.size() / 2);
    while (!bytes.empty()) {
        char32_t code = next_unit();
        if (code >= 0xd800 && code < 0xe000) {
            const char32_t low = next_unit();
            if (code >= 0xdc00 || low < 0xdc00 || low >= 0xe000) {
                throw std::invalid_argument{"it starts as UTF-16 text, but is not. Save it as UTF-8."};
            }
            code = 0x10000 + ((code - 0xd800) << 10U) + (low - 0xdc00);
        }
        append_utf8(text, code);
    }
    return text;
}

std::string to_utf8(std::string bytes) {
    using namespace std::string_view_literals;
    if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) {
        throw std::invalid_argument{"it is UTF-32 text. Save it as UTF-8."};
    }
    if (const std::optional<FileKind> kind = file_kind(bytes); kind && kind->family == FileKind::Family::picture) {
        throw std::invalid_argument{"it is a picture in the format " + std::string{kind->name} + ", not text"};
    }
    // Without a mark, UTF-16 shows in the zero byte of its first character, which is ASCII in our formats.
    const bool half_zero = bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0');
    if (half_zero || bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
        bytes = from_utf16(bytes, bytes[0] == '\0' || bytes[0] == '\xfe');
    }
    if (bytes.starts_with(utf8_mark)) {
        bytes.erase(0, utf8_mark.size());
    }
    return bytes;
}

}  // namespace

std::string read_text_file(const std::string& path, std::size_t limit_bytes) {
    try {
        return to_utf8(InputStream{path, limit_bytes}.read_rest());
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{unreadable(path) + error.what()};
    }
}

}  // namespace rwflow::detail
