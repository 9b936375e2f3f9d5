// A range for each body, for NVIDIA's profilers. A build without the toolkit's header has none.
#pragma once

#include <rwflow/detail/fwd.hpp>

namespace rwflow::detail::nvtx {

/// Whether a profiler has started this process.
bool has_listener() noexcept;
void push_range(const Operation& operation) noexcept;
void pop_range() noexcept;

}  // namespace rwflow::detail::nvtx
