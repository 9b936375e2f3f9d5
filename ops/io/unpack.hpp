// Takes the one file out of an archive or a compressed file.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "ops/io/file_kind.hpp"

namespace rwflow::detail {

/// `kind` is that of `packed`, of the family `compressed` or `archive`. Folders and clutter in an archive do not count.
/// @throws std::invalid_argument  with only the cause: damage, more than `limit_bytes`, or not exactly one file.
std::string unpack(std::string_view packed, const FileKind& kind, std::size_t limit_bytes);

/// The end of a message about a limit: "16 MiB, which is the limit".
std::string limit_text(std::size_t limit_bytes);

}  // namespace rwflow::detail
