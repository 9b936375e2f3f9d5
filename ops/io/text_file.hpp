// Reads text files as people save them.
#pragma once

#include <cstddef>
#include <string>

#include "ops/io/input_stream.hpp"

namespace rwflow::detail {

inline constexpr std::size_t max_input_bytes = std::size_t{512} << 20;

/// The text of a file or pipe, or of stdin for "-". It unpacks the file, drops a byte order mark, and converts to
/// UTF-8 if that mark is UTF-16's. The limit applies before and after unpacking.
///
/// @throws std::invalid_argument  with a message that starts as `unreadable` does.
std::string read_text_file(const std::string& path, std::size_t limit_bytes = max_input_bytes);

/// The text in the first `size_bytes` of a file. Empty if the file cannot be read, or is no text.
std::string read_text_start(const std::string& path, std::size_t size_bytes);

}  // namespace rwflow::detail
