// Runs the operations whose bodies are coroutines. See Note [Driving a task].
//
// A *stretch* is one thread running an operation's tasks until it has none left. The first is the call of the body.
// Another begins when a wait ends, through a record that the executor queues like any operation, or when a worker
// steals from a fork. The operation ends with the last stretch, once the body's own task has ended.
#pragma once

#include <rwflow/task.hpp>

#include "engine/graph/failures.hpp"
#include "engine/run/frame.hpp"

namespace rwflow::detail {

/// A task's wait for a step of the graph. An `Awaiter` suspends it until the signal is raised.
struct Suspension : Await {
    struct Awaiter : EngineAwaiter {
        explicit Awaiter(Suspension& awaited) noexcept : suspension{&awaited} {}
        [[nodiscard]] bool await_ready() const noexcept { return suspension->signal.raised(); }
        template <class Promise>
        void await_suspend(std::coroutine_handle<Promise> task) const noexcept {
            task.promise().awaited = suspension;
        }
        void await_resume() const noexcept {}

        Suspension* suspension;
    };

    explicit Suspension(Signal& awaited) noexcept : Await{Kind::wait}, signal{awaited} {}

    /// For whoever has raised the signal and found it parked. Returns the record that resumes the task, for the caller
    /// to run or submit. If the task is not one of `own`, this submits the record itself, and returns null.
    [[nodiscard]] Operation* wake(const Core& own) noexcept;

    Signal& signal;
    TaskRun* run = nullptr;
    std::uint64_t traced_step = 0;  // See `Probe::resumed`.
};

/// Whether the record is one from `Suspension::wake`. It is in no graph, and is gone once it has been run.
[[nodiscard]] bool is_resumption(const Operation& record) noexcept;

/// After the call of a coroutine's body has returned. Returns whether the operation is the caller's to end, and then
/// gives the error.
[[nodiscard]] bool end_first_stretch(Runner& runner, Outcome& outcome) noexcept;
/// For an idle worker: runs a stretch of a task that it steals, if it can. Returns as `Running::run` does.
[[nodiscard]] Operation* run_stolen_task(Runner& runner) noexcept;
/// For a thread that is about to sleep: lets workers steal all the tasks that it has forked.
void offer_tasks_of_thread() noexcept;

/// For the frame of the `Context` that a coroutine has been given: memory that lasts as long as the operation.
[[nodiscard]] std::span<std::byte> lasting_scratch(Frame& lasting, std::size_t size_bytes);

/// The task that the calling thread is in. A task that is awaited alone counts as a part of the one that awaits it,
/// since it may return what it has made.
[[nodiscard]] TaskId current_task() noexcept;
/// Whether `task` cannot go on before the calling code does. That holds for the current task, for those that await it,
/// and with `blocks`, also for those further down the thread's stack.
[[nodiscard]] bool is_held_up_by_caller(TaskId task, bool blocks) noexcept;

}  // namespace rwflow::detail
