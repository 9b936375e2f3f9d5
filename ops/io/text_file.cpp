#include "ops/io/text_file.hpp"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string_view>

#include "engine/base/scope_exit.hpp"
#include "ops/io/file_kind.hpp"

namespace rwflow::detail {
namespace {

constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

/// iconv takes the byte order from the mark, and drops the mark. Only a whole file must end with a whole character.
std::string from_utf16(std::string& bytes, bool whole) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
        throw std::invalid_argument{"it is UTF-16 text, which this system's iconv cannot convert. Save it as UTF-8."};
    }
    const ScopeExit closing{[converter] { iconv_close(converter); }};
    std::string text(bytes.size() / 2 * 3, '\0');
    char* in = bytes.data();
    char* out = text.data();
    std::size_t in_bytes = bytes.size();
    std::size_t out_bytes = text.size();
    if (iconv(converter, &in, &in_bytes, &out, &out_bytes) == SIZE_MAX && (whole || errno != EINVAL)) {
        throw std::invalid_argument{errno == EINVAL ? "its UTF-16 text is truncated. Copy it again."
                                                    : "it starts as UTF-16 text, but is not. Save it as UTF-8."};
    }
    text.resize(text.size() - out_bytes);
    return text;
}

std::string to_utf8(std::string bytes, bool whole) {
    if (const std::optional<FileKind> kind = file_kind(bytes); kind && kind->family == FileKind::Family::picture) {
        throw std::invalid_argument{"it is a picture in the format " + std::string{kind->name} + ", not text"};
    }
    if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
        bytes = from_utf16(bytes, whole);
    } else if (bytes.starts_with(utf8_mark)) {
        bytes.erase(0, utf8_mark.size());
    }
    if (const auto zero = std::ranges::find(bytes, '\0'); zero != bytes.end()) {
        throw std::invalid_argument{
            "it has zero bytes, from line " + std::to_string(std::count(bytes.begin(), zero, '\n') + 1) +
            " on, as in binary data, UTF-32, or UTF-16 without a byte order mark. Save it as UTF-8, without them."};
    }
    return bytes;
}

}  // namespace

std::string read_text_file(const std::string& path, std::size_t limit_bytes) {
    try {
        return to_utf8(InputStream{path, limit_bytes}.read_rest(), true);
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{unreadable(path) + error.what()};
    }
}

std::string read_text_start(const std::string& path, std::size_t size_bytes) {
    try {
        std::string start(size_bytes, '\0');
        start.resize(InputStream{path, SIZE_MAX}.read(start));
        return to_utf8(std::move(start), false);
    } catch (const std::invalid_argument&) {
        return {};
    }
}

}  // namespace rwflow::detail
