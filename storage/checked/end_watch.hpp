// Catches an access just past a view whose end is not the end of a page.
//
// Note [Watching an end]
// A view keeps its buffer's alignment, so in general it cannot end where a page does. Then only its last bytes, fewer
// than the alignment, lie in its last page, and that page is shut. Each access to it faults. One past the view is a
// breach. For any other the page is opened, that one instruction runs, and the page is shut again.
//
// A system call that is given a shut page would fail, and so change a correct program. Therefore a watch ends at the
// body's first system call, before the call is made, and as soon as other threads may use the view. It also ends
// after a number of steps, which bounds its cost. For what the page then shows, see Note [Margins].
//
// All of these work on the windows that the calling thread watches, and need the lock that guards the windows.
#pragma once

#include "storage/checked/windows.hpp"

namespace rwflow::detail::end_watch {

/// For a filled window of the body that this thread is about to run. It does nothing if the system refuses.
void start(Window& window) noexcept;
void end_all() noexcept;

/// For a fault in the pages of a live window. False: the access is forbidden, whether or not there is a watch.
[[nodiscard]] bool lets_through(Window& window, const void* address, void* context) noexcept;
/// These two need no lock.
[[nodiscard]] bool is_active() noexcept;
[[nodiscard]] bool is_stepping() noexcept;
void finish_step(void* context) noexcept;

}  // namespace rwflow::detail::end_watch
