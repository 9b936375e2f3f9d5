// The state behind a `Scope`: a group that the pushes of one frame join, or those of a thread that is in no frame.
#pragma once

#include <atomic>
#include <memory>
#include <rwflow/group.hpp>

#include "engine/run/frame.hpp"

namespace rwflow::detail {

class OpenScope {
public:
    // The innermost outside any frame. Initial-exec, as `Frame::current`: every push reads it.
    [[gnu::tls_model("initial-exec")]] static inline constinit thread_local OpenScope* of_thread = nullptr;

    /// The result is the innermost scope, until it is given to `close`.
    [[nodiscard]] static OpenScope* open(std::shared_ptr<Core> core);
    static void close(OpenScope* scope) noexcept;

    /// The scope that a push of the calling code to `core` joins, or null.
    static const OpenScope* of(const Core& core) noexcept { return innermost() != nullptr ? find(core) : nullptr; }
    /// The groups that such a push is in besides its own. `pusher` may be null.
    static Membership groups_around(const OpenScope* scope, const Operation* pusher) noexcept;
    /// The scope's group alone, for a callback of `on_ready`, which is in no group of its pusher's.
    [[nodiscard]] Membership own_group() const { return {group().shared_from_this()}; }

private:
    explicit OpenScope(std::shared_ptr<Core> core);

    static OpenScope*& innermost() noexcept { return Frame::current != nullptr ? Frame::current->scope : of_thread; }
    static const OpenScope* find(const Core& core) noexcept;
    [[nodiscard]] GroupState& group() const noexcept;
    void wait() noexcept;

    const std::shared_ptr<Core> core_;
    const Group handle_;
    std::shared_ptr<const GroupSet> groups_;  // Its own, and those around it.
    OpenScope* outer_ = nullptr;
    // The `Scope` was destroyed on another thread, which cannot unlink it. Relaxed: it publishes nothing.
    std::atomic<bool> stranded_{false};
};

}  // namespace rwflow::detail
