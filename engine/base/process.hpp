// What concerns all threads of the process at once.
#pragma once

namespace rwflow::detail::os {

int process_id() noexcept;

/// What tells another thread of the process, at any later time, whether this one has exited.
struct ThreadMark {
    int id = 0;
    const void* control_block = nullptr;
};
ThreadMark mark_this_thread() noexcept;
/// False if in doubt, as for a moment after a join. Not for the calling thread's own mark.
bool has_exited(const ThreadMark& other) noexcept;

bool can_fence_all_threads() noexcept;
/// Acts as a sequentially consistent fence in every thread, at some point during the call.
/// It takes microseconds, and milliseconds the first time.
void fence_all_threads() noexcept;

}  // namespace rwflow::detail::os
