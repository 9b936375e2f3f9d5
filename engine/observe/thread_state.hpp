// What another thread of this process is doing, as far as Linux tells.
#pragma once

#include <optional>

#include "engine/observe/format.hpp"

namespace rwflow::detail::trace {

/// Whether CPython is loaded, so that bodies may need its GIL.
[[nodiscard]] bool has_interpreter() noexcept;

/// Empty if the thread has exited, or the kernel does not tell.
[[nodiscard]] std::optional<ThreadState> state_of_thread(int thread_id);

}  // namespace rwflow::detail::trace
