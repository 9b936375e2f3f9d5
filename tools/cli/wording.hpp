// Numbers and paragraphs as the commands print them.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace rwflow::cli {

/// Ascending numbers as "0-3,8", the form that `taskset -c` takes.
std::string ranges(const std::vector<int>& numbers);

/// "1,234".
std::string grouped(std::size_t count);

/// "1 core", "1,024 cores".
std::string counted(std::size_t count, const std::string& noun);

/// `head`, then `text` in lines that fit a terminal and start below the end of `head`.
std::string wrapped(const std::string& head, const std::string& text);

}  // namespace rwflow::cli
