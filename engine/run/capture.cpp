#include "engine/run/capture.hpp"

#include <stdexcept>

#include "engine/run/frame.hpp"

namespace rwflow::detail {

Capture::Capture(const Core& core, Sequence& into, std::string_view name, SourceLocation location) noexcept
    : sequence{into},
      core_{core},
      name_{name},
      location_{location},
      outer_{std::exchange(current, this)},
      frame_{Frame::current} {}

Capture* Capture::find(const Core& core) noexcept {
    Capture* capture = current;
    while (capture != nullptr && (&capture->core_ != &core || capture->frame_ != Frame::current)) {
        capture = capture->outer_;
    }
    return capture;
}

void Capture::refuse_if_found(const Core& core, const char* action) {
    if (const Capture* capture = find(core)) {
        throw std::logic_error{std::string{"cannot "} + action + " inside the capture of " +
                               operation_label(capture->name_, capture->location_.file, capture->location_.line, 0) +
                               ": nothing runs there, and only pushes can be repeated. Do it before or after."};
    }
}

void refuse_in_capture(const Core& core, const char* action) { Capture::refuse(core, action); }

}  // namespace rwflow::detail
