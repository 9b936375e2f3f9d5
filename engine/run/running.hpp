// Running: from "ready" to "ended". The executor chooses the thread and the moment; this class calls the body,
// applies its outcome, and releases what waited for the operation.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <vector>

#include "engine/graph/failures.hpp"
#include "engine/run/frame.hpp"

namespace rwflow::detail {

/// A body, the closure that it is called on, and the modes of its push.
struct BodyCall {
    void (*invoke)(void* closure, Context& context);
    void* closure;
    FloatModes modes;
};

/// What became of a call of `Running::run_body`.
enum class Ran : std::uint8_t { no, and_returned, and_threw };

/// The type of a record that stands for several bodies, such as a launch of a replay. Its `invoke` is null, and
/// `Running::run` leaves the record to `run`, which has the same contract.
struct CompoundType : BodyType {
    Operation* (*run)(Operation& record, Runner& runner) noexcept;
};

/// Writers take turns, so this needs no atomic step. Release: who reads the version sees the data.
inline void count_writer(std::atomic<std::uint64_t>& version) noexcept {
    version.store(version.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

inline void count_writers(std::span<const Use> uses) noexcept {
    for (const Use use : uses) {
        if (use.counts_version()) {
            count_writer(use.whole().version);
        }
    }
}

class Running {
public:
    explicit Running(Core& core) noexcept : core_{core} {}

    [[nodiscard]] Executor& executor() const noexcept { return *executor_; }
    /// For a new engine, and for a forked child, where the parent's executor cannot be destroyed.
    void set_executor(std::unique_ptr<Executor> executor);

    /// Runs or skips a ready operation. Returns one successor that is now ready, for the caller to run or submit.
    /// The thread is left in whatever floating-point modes the body left it.
    Operation* run(Operation& operation, Runner& runner) noexcept;
    /// Also gives the thread its modes back, so a thread of the user's may call it, and so may a body that waits.
    void run_and_submit(Operation& operation, Runner& runner, Executor::Source source) noexcept;
    /// Does nothing unless `key` is that of the operation's unsettled `Completion`, or of a hold.
    void settle(Operation& operation, std::uint64_t key, std::exception_ptr error) noexcept;

    // The stages of `run`. An operation on a GPU and a step of a replay go through them too.

    /// Returns false if the operation has been parked. Whoever frees what it lacks submits it again.
    [[nodiscard]] bool acquire_claims(Operation& operation, Runner& runner) noexcept;
    [[nodiscard]] BodyCall call_of(Operation& operation) const noexcept;
    /// The one place that calls a body. It leaves in `outcome` what went wrong.
    /// `suspect` is the body's record, or null if no poison, cancellation or probe can keep the body from starting.
    /// `prepare()` comes just before the body, and may still refuse it.
    template <class Prepare>
    [[gnu::always_inline]] Ran run_body(BodyCall body, Operation* suspect, Frame& frame, Outcome& outcome,
                                        Prepare&& prepare) noexcept {
        body.modes.adopt();  // Also for a body that is skipped: the destructor of its closure may push.
        if ((suspect != nullptr && !screen(*suspect, frame, outcome)) || !prepare()) {
            return Ran::no;
        }
        try {
            body.invoke(body.closure, frame.context);
        } catch (...) {
            frame.end_forked_child();
            outcome.error = std::current_exception();
            return Ran::and_threw;
        }
        frame.end_forked_child();  // Before its record, which the child may have used again, is touched.
        return Ran::and_returned;
    }
    [[gnu::always_inline]] Ran run_body(BodyCall body, Operation* suspect, Frame& frame, Outcome& outcome) noexcept {
        return run_body(body, suspect, frame, outcome, [] { return true; });
    }
    /// Counts a failure or a skip, and poisons or heals what the operation writes. See `Cause::part`.
    void apply(const Operation& operation, const Outcome& outcome, Runner* runner, std::uint32_t part = 0) noexcept;
    /// Destroys the closure of an operation whose body is not on the stack, and ends the operation. `runner` may be
    /// null, or another engine's. Returns a successor as `run` does, if `runner` is this engine's.
    [[nodiscard]] Operation* end_outside_body(Operation& operation, Outcome& outcome, Runner* runner) noexcept;
    /// The same for a caller that runs nothing next.
    void end_and_submit(Operation& operation, Outcome& outcome, Runner* runner) noexcept;

    /// Does what a ready step stands for, without closing the step. Returns the record that resumes a task, or null.
    /// `runner` is the calling thread, or null.
    Operation* perform(Operation& step, Runner* runner = nullptr) noexcept;
    /// Performs and closes the steps, which are linked by `next`, and those that they make ready.
    void perform_steps(Operation* steps) noexcept;

private:
    [[nodiscard]] bool is_admitted(Operation& operation, Runner& runner) noexcept;
    [[nodiscard]] bool end_call(Operation& operation, Ran ran, Runner& runner, Outcome& outcome) noexcept;
    [[nodiscard]] bool screen(Operation& operation, Frame& frame, Outcome& outcome) noexcept;
    Operation* end(Operation& operation, Outcome& outcome, Runner* runner) noexcept;

    Core& core_;
    std::unique_ptr<Executor> executor_;
    std::vector<Executor*> forked_executors_;  // Those of parent processes.
};

}  // namespace rwflow::detail
