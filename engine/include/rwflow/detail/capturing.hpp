// What handles and the other libraries know of a `capture` that is in progress on the calling thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rwflow/detail/fwd.hpp>
#include <utility>

namespace rwflow::detail {

class Capture;
class HandleWatch;

/// Null outside a capture. Initial-exec: reading it takes no call, since every access to a variable does.
[[gnu::tls_model("initial-exec")]] RWFLOW_API extern __thread HandleWatch* handle_watch;

/// The life of a handle, which is known by its address. `used` is a copy of it, a move from it, or an access.
enum class HandleEvent : std::uint8_t { made, used, changed, gone };
/// The offset and the size of a `Buffer`'s part, in bytes.
using HandlePart = std::pair<std::size_t, std::size_t>;

/// `variable` is what the handle refers to after the event, or referred to until it was `gone`.
[[gnu::cold]] RWFLOW_API void tell_watch(HandleEvent event, const void* handle, const Variable* variable) noexcept;
/// For the assignment of a `Buffer`, before that of its variable.
[[gnu::cold]] RWFLOW_API void tell_watch_of_part(const void* handle, HandlePart before, HandlePart after) noexcept;
/// For an access through a handle whose size depends on its type, as that of a `Grid` does.
[[gnu::cold]] RWFLOW_API void tell_watch_of_size(const Variable& variable, std::size_t handle_bytes) noexcept;

inline void note_handle(HandleEvent event, const void* handle, const Variable* variable) noexcept {
    if (handle_watch != nullptr) [[unlikely]] {
        tell_watch(event, handle, variable);
    }
}

/// For a call that a launch could not repeat. `advice` gives the cause and what to do; null gives the usual one.
/// @throws std::logic_error  if the calling thread's pushes are being captured, for any engine.
RWFLOW_API void refuse_in_capture(const char* action, const char* advice = nullptr);

/// While this lives, the calling thread is outside its capture.
class RWFLOW_API CapturePause {
public:
    CapturePause() noexcept;
    CapturePause(const CapturePause&) = delete;
    CapturePause& operator=(const CapturePause&) = delete;
    ~CapturePause();

private:
    Capture* capture_;
    HandleWatch* watch_;
};

}  // namespace rwflow::detail
