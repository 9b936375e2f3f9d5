// `detail::quote`, from the engine if it has one.
#pragma once

#if __has_include("engine/support/text.hpp")
#include "engine/support/text.hpp"
#else
#include <string>
#include <string_view>

namespace rwflow::detail {
inline std::string quote(std::string_view text) {
    std::string result = "\"";
    for (const char byte : text) {
        result += byte >= ' ' && byte <= '~' ? byte : '?';
    }
    return result + '"';
}
}  // namespace rwflow::detail
#endif
