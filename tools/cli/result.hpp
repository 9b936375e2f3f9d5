// What a command has found.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "tools/cli/fwd.hpp"

namespace rwflow::cli {

/// The program prints `text`, or `json` if the user gave `--json`.
struct Result {
    std::string text{};
    Json json = Json::object();
    /// If not empty, which check failed. It goes to stderr and under the key `error`; the exit status is 1.
    std::string failure{};
};

/// Indented ASCII, which escapes every control character. Bytes that are not UTF-8 become U+FFFD.
inline std::string dump(const Json& json) {
    return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace rwflow::cli
