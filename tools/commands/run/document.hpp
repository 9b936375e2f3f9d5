// What the readers of JSON workloads share.
#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "tools/commands/run/refuse.hpp"

namespace rwflow::workloads {

/// Its objects are trees. Those of `cli::Json` would take quadratic time for a file with many keys.
using nlohmann::json;

/// `text` has no zero byte, at which the parser would stop: `read_text_file` sees to that.
/// Read the objects of the result with `find_member`, which knows the keys that appear twice.
/// @throws std::invalid_argument  with the place and the cause of a fault, also if the text is too deep or too large.
json parse_document(std::string_view text);

/// Null if `object` is no object, has no member `key`, or that member is JSON's null.
/// @throws std::invalid_argument  if the object has the key twice.
const json* find_member(const json& object, std::string_view key);

/// Null unless there is an `object`, and its member `key` has that type.
template <class Type>
const Type* member(const json* object, std::string_view key) {
    const json* value = object != nullptr ? find_member(*object, key) : nullptr;
    return value != nullptr ? value->get_ptr<const Type*>() : nullptr;
}

/// Major, minor and patch. Within one major version, a format only gains keys.
using FormatVersion = std::array<unsigned, 3>;

/// A conversion from YAML turns a version such as "1.5" into a number.
std::string version_text(const json& value);

/// Reads "1.6" or "1.1.1-chakra.0.0.4", the value of `key`. Refuses it unless it is `oldest` or a newer minor version.
/// `readable` says in words which versions those are.
FormatVersion read_version(const std::string& text, std::string_view key, const FormatVersion& oldest,
                           std::string_view readable);

}  // namespace rwflow::workloads
