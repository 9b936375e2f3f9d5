// Pieces of the report's sentences. The names of a `Trace` are printable already.
#pragma once

#include <fmt/format.h>

#include <string>

#include "engine/base/units.hpp"
#include "tools/cli/wording.hpp"
#include "tools/commands/report/trace.hpp"

namespace rwflow::report {

using detail::duration_text;
using detail::size_text;

inline std::string percent(double fraction) { return fmt::format("{:.0f}%", 100 * fraction); }
inline std::string times(double factor) { return fmt::format("{:.{}f}×", factor, factor < 9.995 ? 2 : 1); }

inline std::string abridged(const std::string& text, std::size_t most_bytes = 200) {
    if (text.size() <= most_bytes) {
        return text;
    }
    while ((static_cast<unsigned char>(text[most_bytes]) & 0xc0U) == 0x80) {  // Not inside a character.
        --most_bytes;
    }
    return text.substr(0, most_bytes) + "...";
}

inline std::string in_quotes(const std::string& name) { return '"' + abridged(name, 80) + '"'; }

/// `"load" (train.cpp:41)`. An operation without a name is called after its line.
inline std::string named(const std::string& name, const std::string& location) {
    const std::string line = location.substr(location.rfind('/') + 1);
    if (!line.empty() && location == name) {
        return in_quotes(line);
    }
    return line.empty() ? in_quotes(name) : in_quotes(name) + " (" + abridged(line) + ')';
}

inline std::string op_text(const Trace& trace, Index op) { return named(trace.name_of(op), trace.location_of(op)); }

}  // namespace rwflow::report
