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

Capture* Capture::find() noexcept { return current->frame_ == Frame::current ? current : nullptr; }

Capture* Capture::find_for_push(const Core& core) {
    Capture* capture = find();
    if (capture != nullptr && &capture->core_ != &core) {
        capture->fail("push to another engine",
                      "the operation would run once, and not at each launch. Push it before or after, or give that "
                      "engine a capture of its own.");
    }
    return capture;
}

void Capture::fail(std::string_view action, const char* advice) const {
    throw std::logic_error{
        "cannot " + std::string{action} + " inside the capture of " +
        operation_label(name_, location_.file, location_.line, 0) + ": " +
        (advice != nullptr ? advice : "nothing runs there, and only pushes can be repeated. Do it before or after.")};
}

void refuse_in_capture(const char* action, const char* advice) {
    if (const Capture* capture = Capture::here()) [[unlikely]] {
        capture->fail(action, advice);
    }
}

CapturePause::CapturePause() noexcept
    : capture_{std::exchange(Capture::current, nullptr)}, watch_{std::exchange(handle_watch, nullptr)} {}

CapturePause::~CapturePause() {
    Capture::current = capture_;
    handle_watch = watch_;
}

}  // namespace rwflow::detail
