// What the readers of JSON workloads share.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "engine/base/text.hpp"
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

/// Major, minor and patch. Within one major version, a format only gains keys.
using FormatVersion = std::array<unsigned, 3>;

/// A conversion from YAML turns a version such as "1.5" into a number.
inline std::string version_text(const cli::Json& value) {
    return value.as<std::string>() != nullptr ? *value.as<std::string>() : value.dump();
}

/// Reads "1.6" or "1.1.1-chakra.0.0.4", the value of `key`. Refuses it unless it is `oldest` or a newer minor version.
/// `readable` says in words which versions those are.
inline FormatVersion read_version(const std::string& text, std::string_view key, const FormatVersion& oldest,
                                  std::string_view readable) {
    FormatVersion version{};
    const char* next = text.data();
    const char* const end = next + std::min(text.find_first_of("-+"), text.size());
    bool complete = false;
    for (unsigned& number : version) {
        const auto [stop, error] = std::from_chars(next, end, number);
        complete = error == std::errc{} && stop == end;
        if (error != std::errc{} || stop == end || *stop != '.') {
            break;
        }
        next = stop + 1;
    }
    if (!complete || version < oldest || version[0] != oldest[0]) {
        refuse("its ", key, " is ", detail::quote(text), ", and rwflow reads ", readable,
               !complete          ? ""
               : version < oldest ? ". Convert it to a current version."
                                  : ". A new major version needs a newer rwflow.");
    }
    return version;
}

}  // namespace rwflow::workloads
