// The only file that includes zlib.
#include "tools/cli/input_file.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <new>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "engine/support/text.hpp"

namespace rwflow::cli {
namespace {

constexpr std::size_t chunk_bytes = std::size_t{64} << 10;
constexpr std::string_view gzip_mark = "\x1f\x8b";
constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

void append_within(std::string& text, std::string_view chunk, std::size_t limit_bytes, const char* complaint) {
    if (chunk.size() > limit_bytes - text.size()) {
        constexpr std::size_t mebibyte = std::size_t{1} << 20;
        const std::string limit = limit_bytes % mebibyte == 0 ? std::to_string(limit_bytes / mebibyte) + " MiB"
                                                              : std::to_string(limit_bytes) + " bytes";
        throw std::invalid_argument{complaint + limit + ", which is the limit"};
    }
    text += chunk;
}

struct CloseFile {
    void operator()(std::FILE* file) const noexcept { static_cast<void>(std::fclose(file)); }
};

std::string read_bytes(const std::string& path, std::size_t limit_bytes) {
    const std::unique_ptr<std::FILE, CloseFile> opened{path == "-" ? nullptr : std::fopen(path.c_str(), "rbe")};
    std::FILE* file = path == "-" ? stdin : opened.get();
    std::string bytes;
    std::array<char, chunk_bytes> chunk{};
    while (file != nullptr && std::ferror(file) == 0) {
        if (std::feof(file) != 0) {
            return bytes;
        }
        const std::size_t size = std::fread(chunk.data(), 1, chunk.size(), file);
        append_within(bytes, {chunk.data(), size}, limit_bytes, "it is larger than ");
    }
    throw std::invalid_argument{std::generic_category().message(errno)};
}

/// Inflates every member of a gzip file, as `gunzip` does.
std::string inflate_gzip(std::string_view bytes, std::size_t limit_bytes) {
    constexpr int gzip_window_bits = MAX_WBITS + 16;
    z_stream stream{};
    if (inflateInit2(&stream, gzip_window_bits) != Z_OK) {
        throw std::bad_alloc{};
    }
    const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup{&stream, &inflateEnd};

    std::string text;
    std::array<char, chunk_bytes> chunk{};
    while (true) {
        const std::size_t offered = std::min(bytes.size(), chunk_bytes);
        stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
        stream.avail_in = static_cast<uInt>(offered);
        stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
        stream.avail_out = chunk_bytes;
        const int status = inflate(&stream, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END) {
            throw std::invalid_argument{status == Z_BUF_ERROR ? "its gzip data is truncated"
                                                              : "its gzip data is damaged"};
        }
        bytes.remove_prefix(offered - stream.avail_in);
        append_within(text, {chunk.data(), chunk_bytes - stream.avail_out}, limit_bytes, "it inflates to more than ");
        if (status == Z_STREAM_END) {
            if (bytes.find_first_not_of('\0') == std::string_view::npos) {  // Some archivers pad with zeros.
                return text;
            }
            inflateReset(&stream);
        }
    }
}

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
    if (bytes.starts_with("PK\3\4")) {
        throw std::invalid_argument{"it is a zip archive. Unpack it first."};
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

std::string unreadable(const std::string& path) {
    return "cannot read " + (path == "-" ? "stdin" : detail::quote(path)) + ": ";
}

std::string read_text_file(const std::string& path, std::size_t limit_bytes) {
    try {
        std::string bytes = read_bytes(path, limit_bytes);
        if (bytes.starts_with(gzip_mark)) {
            bytes = inflate_gzip(bytes, limit_bytes);
        }
        return to_utf8(std::move(bytes));
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{unreadable(path) + error.what()};
    }
}

}  // namespace rwflow::cli
