// Operations that are awaited or cancelled together.
//
//     rwflow::Group request = engine.group("request 17");
//     engine.push(parse, {rwflow::write(query)}, {.group = request});
//     if (!request.wait_for(std::chrono::seconds{1})) request.cancel();
#pragma once

#include <chrono>
#include <memory>
#include <rwflow/task.hpp>

namespace rwflow {

/// A set of operations: those pushed with it, and all that they push (rule 10).
/// Copies refer to the same group. Any thread may use it, also after the engine is gone.
class RWFLOW_API Group {
public:
    /// Refers to no group: it has nothing to wait for or to cancel.
    Group() noexcept = default;

    /// `Engine::wait_all`, for the group's operations and their unseen errors alone.
    void wait() const;
    /// As `wait`, but returns false once `timeout` has passed.
    [[nodiscard]] bool wait_for(std::chrono::duration<double> timeout) const;
    /// `wait` for a coroutine: `co_await group.ready()` holds no thread.
    Task<> ready() const;

    /// Skips the group's operations that have not started, later pushes included, each as an error
    /// whose cause is `Cancelled`. Does not block, and cannot be undone.
    void cancel() const noexcept;
    [[nodiscard]] bool cancelled() const noexcept;

    explicit operator bool() const noexcept { return state_ != nullptr; }

private:
    friend struct detail::Internals;
    std::shared_ptr<const detail::GroupSet> state_;
};

}  // namespace rwflow
