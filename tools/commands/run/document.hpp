// What the readers of JSON workloads share.
#pragma once

#include <stdexcept>
#include <string_view>

#include "tools/cli/concat.hpp"
#include "tools/cli/json.hpp"

namespace rwflow::workloads {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
    throw std::invalid_argument{cli::concat(parts...)};
}

/// Null unless there is an `object`, and its member `key` has that type.
template <class Type>
const Type* member(const cli::Json* object, std::string_view key) {
    const cli::Json* value = object != nullptr ? object->find(key) : nullptr;
    return value != nullptr ? value->as<Type>() : nullptr;
}

}  // namespace rwflow::workloads
