// How the readers of workloads report bad input.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace rwflow::workloads {

template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> cause, Values&&... values) {
    throw std::invalid_argument{fmt::format(cause, std::forward<Values>(values)...)};
}

}  // namespace rwflow::workloads
