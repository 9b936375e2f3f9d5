#include "engine/base/text.hpp"

#include <cstddef>

namespace rwflow::detail {
namespace {

constexpr std::size_t max_quoted_bytes = 200;

// The length of the printable UTF-8 character that `text` starts with, or 0.
std::size_t character_length(std::string_view text) {
    const auto byte = [&](std::size_t index) { return static_cast<unsigned char>(text[index]); };
    const unsigned lead = byte(0);
    if (lead < 0x80) {
        return lead >= 0x20 && lead != 0x7f ? 1 : 0;
    }
    const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc2 || lead > 0xf4 || text.size() < length) {
        return 0;
    }
    unsigned code = lead & (0x7fU >> length);
    for (std::size_t index = 1; index < length; ++index) {
        if ((byte(index) & 0xc0U) != 0x80) {
            return 0;
        }
        code = code << 6U | (byte(index) & 0x3fU);
    }
    const unsigned least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;  // Below 0xa0: control characters.
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least && code <= 0x10ffff && !surrogate ? length : 0;
}

void append_escaped(std::string& out, std::string_view text, bool quoted) {
    for (std::size_t at = 0; at < text.size();) {
        if (quoted && at >= max_quoted_bytes) {
            out += "...";
            return;
        }
        const char first = text[at];
        const std::size_t length = character_length(text.substr(at));
        if (length > 0) {
            if (quoted && (first == '"' || first == '\\')) {
                out += '\\';
            }
            out += text.substr(at, length);
        } else if (first == '\n') {
            out += "\\n";
        } else {
            constexpr std::string_view digits = "0123456789abcdef";
            const auto value = static_cast<unsigned char>(first);
            out += {'\\', 'x', digits[value / 16], digits[value % 16]};
        }
        at += length > 0 ? length : 1;
    }
}

}  // namespace

std::string printable(std::string_view text) {
    std::string out;
    append_escaped(out, text, false);
    return out;
}

std::string quote(std::string_view text) {
    std::string out{'"'};
    append_escaped(out, text, true);
    out += '"';
    return out;
}

std::string describe(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const std::exception& known) {
        return printable(known.what());
    } catch (...) {
        return "an exception that is not a std::exception";
    }
}

}  // namespace rwflow::detail
