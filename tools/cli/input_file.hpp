// Reads the text files that users give to commands, with the reader that the loader uses too.
#pragma once

#include "ops/io/text_file.hpp"

namespace rwflow::cli {

using detail::max_input_bytes;
using detail::read_text_file;
using detail::unreadable;

}  // namespace rwflow::cli
