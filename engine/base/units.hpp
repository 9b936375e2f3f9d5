// Sizes and times in messages and reports: three digits, and the unit that suits them.
#pragma once

#include <string>

namespace rwflow::detail {

/// "512 bytes", "1.50 GiB".
std::string size_text(double size_bytes);

/// "85.0 ns", "1.25 s".
std::string duration_text(double time_ns);

}  // namespace rwflow::detail
