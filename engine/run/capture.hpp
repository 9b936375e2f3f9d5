// Whether the calling thread's pushes are being captured. This is all that the core knows of it.
#pragma once

#include <rwflow/engine.hpp>
#include <span>
#include <string_view>

namespace rwflow::detail {

class Sequence;

/// Spans the call of the user's function.
class Capture {
public:
    // Initial-exec, as `Frame::current`: every push reads it.
    [[gnu::tls_model("initial-exec")]] static inline constinit thread_local Capture* current = nullptr;

    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;

    /// Null inside a body that the serial executor of another engine happens to run on this thread.
    static Capture* here() noexcept { return current != nullptr ? find() : nullptr; }
    /// The capture that takes a push to `core`, if any.
    /// @throws std::logic_error  if the calling thread captures the pushes to another engine.
    static Capture* of(const Core& core) { return current != nullptr ? find_for_push(core) : nullptr; }
    /// @throws std::logic_error  if pushes to `core` are being captured.
    static void refuse(const Core& core, const char* action) {
        if (const Capture* capture = here(); capture != nullptr && &capture->core_ == &core) [[unlikely]] {
            capture->fail(action);
        }
    }
    /// Throws `std::logic_error`. See `refuse_in_capture` for the arguments.
    [[noreturn, gnu::cold]] void fail(std::string_view action, const char* advice = nullptr) const;

    /// For `Tracking::push`, which has checked the arguments.
    virtual void add(BodyRef body, std::span<const Access> accesses, const PushOptions* options,
                     SourceLocation location, PushMode mode) const = 0;

    Sequence& sequence;  // What the pushes go into. The core never looks at it.

protected:
    /// `name` and `location` are for messages. The name must outlive the capture.
    Capture(const Core& core, Sequence& into, std::string_view name, SourceLocation location) noexcept;
    ~Capture() { current = outer_; }

private:
    [[gnu::cold]] static Capture* find() noexcept;
    [[gnu::cold]] static Capture* find_for_push(const Core& core);

    const Core& core_;
    std::string_view name_;
    SourceLocation location_;
    Capture* outer_;  // In an outer frame.
    const Frame* frame_;
};

}  // namespace rwflow::detail
