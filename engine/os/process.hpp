// What concerns all threads of the process at once.
#pragma once

namespace rwflow::detail::os {

int process_id() noexcept;

bool can_fence_all_threads() noexcept;
/// Acts as a sequentially consistent fence in every thread, at some point during the call.
/// It takes microseconds, and milliseconds the first time.
void fence_all_threads() noexcept;

}  // namespace rwflow::detail::os
