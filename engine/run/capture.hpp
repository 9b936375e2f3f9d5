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
    static Capture* of(const Core& core) noexcept { return current != nullptr ? find(core) : nullptr; }
    /// @throws std::logic_error  if pushes to `core` are being captured.
    static void refuse(const Core& core, const char* action) {
        if (current != nullptr) [[unlikely]] {
            refuse_if_found(core, action);
        }
    }

    /// For `Tracking::push`, which has checked the arguments.
    virtual void add(BodyRef body, std::span<const Access> accesses, const PushOptions* options,
                     SourceLocation location, PushMode mode) const = 0;

    Sequence& sequence;  // What the pushes go into. The core never looks at it.

protected:
    /// `name` and `location` are for messages. The name must outlive the capture.
    Capture(const Core& core, Sequence& into, std::string_view name, SourceLocation location) noexcept;
    ~Capture() { current = outer_; }

private:
    [[gnu::cold]] static Capture* find(const Core& core) noexcept;
    [[gnu::cold]] static void refuse_if_found(const Core& core, const char* action);

    const Core& core_;
    std::string_view name_;
    SourceLocation location_;
    Capture* outer_;  // For another engine.
    const Frame* frame_;
};

/// `Capture::refuse` for another shared library, which cannot see `Capture::current`.
RWFLOW_API void refuse_in_capture(const Core& core, const char* action);

}  // namespace rwflow::detail
