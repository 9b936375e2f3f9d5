// What an engine does when the process exits, or the library is unloaded, while the engine lives (rule 15).
#include "engine/base/write_back.hpp"
#include "engine/run/core.hpp"

namespace rwflow::detail {
namespace {

// How long `exit` waits for the next operation to end. It must give up: an operation may never end, or only once a
// static destructor has told it to.
constexpr std::chrono::seconds exit_patience{2};
// How long a destructor inside `exit` then waits for a `Completion`, while nothing else happens.
constexpr std::chrono::seconds completion_patience{3};
constexpr std::chrono::milliseconds exit_look{100};

struct Unended {
    std::size_t count = 0;
    std::size_t to_horizon = 0;
    std::string example;
};

Unended find_unended(Core& core, std::uint64_t horizon) {
    Unended found;
    const Edit edit{core.tracking};
    core.shards().for_each_live([&](const Operation& operation) {
        if (operation.kind == Kind::body && !operation.ended()) {
            if (found.count++ == 0) {
                found.example = operation.describe();
            }
            found.to_horizon += operation.seq <= horizon ? 1 : 0;
        }
        return true;
    });
    return found;
}

}  // namespace

std::function<void()> Core::task_at_exit(os::ExitStage stage) {
    return [weak = weak_from_this(), stage] {
        const auto self = weak.lock();
        if (self == nullptr) {
            return;
        }
        switch (stage) {
            case os::ExitStage::first:
                self->drain_at_exit();
                return write_back_all(*self, self->log.on_stderr());
            case os::ExitStage::unload:
                return self->shutdown(never);
            case os::ExitStage::last:
                return self->log_unseen_errors(self->log.on_stderr());  // Rule 9.
        }
    };
}

// Only the end of an operation that was pushed before the exit counts as progress, since operations may push for ever.
void Core::drain_at_exit() {
    Edit edit{tracking};
    const std::uint64_t horizon = shards().last_seq();
    edit.unlock();
    Unended left = find_unended(*this, horizon);
    if (left.count == 0 || stalled_at_exit_) {
        return;
    }
    // A body that calls `exit` never ends, and others may depend on it.
    Deadline give_up_at = Frame::current != nullptr ? Clock::now() : deadline_after(exit_patience);
    while (!has_passed(give_up_at)) {
        Coverage coverage;
        // Where this thread runs the bodies, a timeout would decide their order.
        if (waiting.await_ended(coverage, given_up_shutdown_,
                                runs_on_callers ? give_up_at : deadline_after(exit_look))) {
            return;
        }
        const std::size_t before = left.to_horizon;
        left = find_unended(*this, horizon);
        give_up_at = left.to_horizon < before ? deadline_after(exit_patience) : give_up_at;
    }
    stalled_at_exit_ = true;
    if (left.count != 0) {
        log.on_stderr().write(LogLevel::warning, "the process exits before operation " + left.example +
                                                     " has ended, with " + std::to_string(left.count) +
                                                     " pending in all. Static objects are destroyed while they run."
                                                     "\n  Call wait_all or shutdown before the exit.");
    }
}

// Whoever was to settle a `Completion` may have been destroyed by now. Returns once nothing is pending.
void Core::abandon_stalled_completions() {
    std::uint64_t ended = 0;
    Deadline fail_at = deadline_after(completion_patience);
    for (bool failing = false;;) {
        Coverage coverage{.with_holds = true};
        if (waiting.await_ended(coverage, given_up_shutdown_, deadline_after(failing ? exit_look / 100 : exit_look))) {
            return;
        }
        Edit edit{tracking};
        const bool body_runs = tracking.survey().body_runs;
        const std::uint64_t before = std::exchange(ended, back_pressure.ended());
        edit.unlock();
        if (!failing && (body_runs || ended != before)) {
            fail_at = deadline_after(completion_patience);
        }
        failing = has_passed(fail_at);
        if (failing && !body_runs) {
            abandon_completions(false, "the process exited before its Completion was settled");
        }
    }
}

}  // namespace rwflow::detail
