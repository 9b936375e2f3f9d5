// The end of the process, or of the library: tells the fork participants of each stage.
#pragma once

#include <cstdint>

namespace rwflow::detail::os {

enum class ExitStage : std::uint8_t {
    /// As early as can be: see Note [Noticing the exit]. It comes twice, since one engine may push to another.
    first,
    /// In `dlclose`, after the destructors of static objects. The library's code is about to be unmapped.
    unload,
    /// After all of the above.
    last,
};

/// For a thread that makes an engine. Without any call, only `ExitStage::last` comes.
void watch_for_exit() noexcept;
/// Whether the calling thread is inside `exit`, or unloads the library, and has passed `ExitStage::first`.
bool is_exiting() noexcept;

}  // namespace rwflow::detail::os
