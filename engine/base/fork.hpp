// Objects that must stay usable in a forked child, or have tasks at `exit`. Their list is the library's only
// global state.
#pragma once

#include <functional>
#include <rwflow/detail/fwd.hpp>
#include <vector>

#include "engine/base/exit.hpp"

namespace rwflow::detail::os {

/// Participants are locked newest first, so one may take the locks of an older one while it holds its own.
class RWFLOW_API ForkParticipant {
public:
    ForkParticipant() = default;
    ForkParticipant(const ForkParticipant&) = delete;
    ForkParticipant& operator=(const ForkParticipant&) = delete;
    virtual ~ForkParticipant() = default;

    /// Take and release every lock whose data the child needs. Both processes release them.
    virtual void lock_for_fork() noexcept = 0;
    virtual void unlock_after_fork() noexcept = 0;
    /// Called in the child, newest first, once all are unlocked. It may destroy participants.
    virtual void recover_in_child() noexcept {}
    /// It is called under the list's lock, and the result, which may be empty, without it.
    [[nodiscard]] virtual std::function<void()> task_at_exit(ExitStage /*stage*/) { return {}; }

protected:
    /// For the end of the constructor. The first call of all installs the fork handler.
    void join_forks();
    /// For the start of the destructor.
    void leave_forks() noexcept;

private:
    friend struct ForkList;
    ForkParticipant* older_ = nullptr;
    ForkParticipant* newer_ = nullptr;
};

/// The tasks of all participants, newest first.
std::vector<std::function<void()>> tasks_at_exit(ExitStage stage);

}  // namespace rwflow::detail::os
