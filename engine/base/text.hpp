// Users' text in messages.
#pragma once

#include <exception>
#include <rwflow/detail/fwd.hpp>
#include <string>
#include <string_view>

namespace rwflow::detail {

/// `text` with control characters and invalid UTF-8 escaped, so that it cannot pose as another log line
/// or steer a terminal.
std::string printable(std::string_view text);

/// As `printable`, in double quotes, and abridged if it is very long.
RWFLOW_API std::string quote(std::string_view text);

/// The printable message of an exception of any type.
RWFLOW_API std::string describe(const std::exception_ptr& error);

}  // namespace rwflow::detail
