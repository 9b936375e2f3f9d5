// The types of result.hpp, for headers: that file takes seconds to compile.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace rwflow::cli {

/// Its objects keep their keys in order. Convert with `Json(value)`: `Json{value}` is a list of one element.
using Json = nlohmann::ordered_json;

struct Result;

}  // namespace rwflow::cli
