// Note [Joining]
// Each child of a fork starts with a `credit` of 1. When it ends and finds a sibling on top of its stack, it hands its
// credit on. So if nothing was stolen or suspended, the last child holds all the credit, and resumes the parent with no
// atomic step. A child that finds no sibling adds its credit to `Join::ended`, and whoever completes that goes on.
#include "engine/run/tasks.hpp"

#include <stdexcept>

#include "engine/base/scope_exit.hpp"
#include "engine/run/core.hpp"

namespace rwflow::detail {

/// What the `Context` of a coroutine refers to. It is on no thread's stack of frames, and has no runner.
struct LastingFrame : Frame {
    explicit LastingFrame(const Frame& first) noexcept : Frame{first.core, first.operation, nullptr} {
        current = outer;
        poison = first.poison;
        if (first.launch != nullptr) {
            own_launch.number = first.launch->number;
            own_launch.waits = first.launch->waits;
            own_launch.arguments = first.launch->arguments;
            launch = &own_launch;
        }
    }
    LastingFrame(const LastingFrame&) = delete;
    LastingFrame& operator=(const LastingFrame&) = delete;
    ~LastingFrame() { outer = std::exchange(current, this); }  // `~Frame` leaves it again.

    Launch own_launch;
    SpinLock scratch_lock;
    std::unique_ptr<Scratch> scratch;
};

/// The small blocks of a run come from the caches of frames too.
template <class Base>
struct Cached : Base {
    using Base::Base;
    static void* operator new(std::size_t size_bytes) {
        return take_frame(size_bytes);
    }  // NOLINT(*-new-delete-*, cert-*)
    static void operator delete(void* block, std::size_t size_bytes) noexcept { give_frame(block, size_bytes); }
};

struct TaskRun {
    TaskRun(Core& owner, Operation& running) noexcept : core{owner}, operation{running} {}

    Core& core;
    Operation& operation;
    /// The stretches that are running, and one until the body's task has ended.
    std::atomic<std::size_t> holders{2};
    std::exception_ptr error;
    std::unique_ptr<Cached<LastingFrame>> lasting;  // Only if the body takes a `Context`.
};

namespace {

using CachedRun = Cached<TaskRun>;

class Stretch {
public:
    static inline constinit thread_local Stretch* innermost = nullptr;

    explicit Stretch(Runner& runner)
        : forks_{runner.executor.forks},
          stack_{forks_.lease(runner.fork_stack)},
          outer_{std::exchange(innermost, this)} {
        runner.fork_stack = outer_ == nullptr ? &stack_ : runner.fork_stack;
        frame_cache = &stack_.frames;
    }
    Stretch(const Stretch&) = delete;
    Stretch& operator=(const Stretch&) = delete;
    ~Stretch() {
        innermost = outer_;
        frame_cache = outer_ != nullptr ? &outer_->stack_.frames : nullptr;
        forks_.give_back(stack_);
    }

    /// The tasks of the blocking lane may sleep, and so no worker steals them.
    void open(TaskRun& run) noexcept {
        stack_.open(run, forks_.thieves, run.operation.has(blocking) ? 0 : forks_.thief_count);
    }
    [[nodiscard]] Strand* steal() noexcept { return forks_.steal(stack_); }
    void offer_all() const noexcept { stack_.offer_all(); }
    [[nodiscard]] TaskRun& run() const noexcept { return stack_.run(); }
    [[nodiscard]] void* refill(std::size_t index) { return forks_.depot.refill(stack_.frames, index); }

    /// The thread is in a frame of the operation, and in the task's floating-point modes.
    void drive(Strand* task) noexcept;
    /// The first stretch has its share of `holders` from the start. Returns as `Running::run` does.
    Operation* drive_later(Strand& task, FloatModes modes, std::uint64_t traced_step, Runner& runner) noexcept;

    [[nodiscard]] const Stretch* outer() const noexcept { return outer_; }
    [[nodiscard]] const Frame* frame() const noexcept { return frame_; }
    [[nodiscard]] const Strand* task() const noexcept { return task_; }

private:
    Strand* fork(Join& join) noexcept;
    Strand* suspend(Strand& task, Suspension& suspension) noexcept;
    Strand* end(Strand& task) noexcept;
    Strand* take_next() noexcept;

    Forks& forks_;
    Forks::Stack& stack_;
    Stretch* const outer_;
    const Frame* frame_ = nullptr;
    const Strand* task_ = nullptr;
};

void Stretch::drive(Strand* task) noexcept {
    frame_ = Frame::current;
    while (task != nullptr) {
        task_ = task;
        task->awaited = nullptr;
        task->handle.resume();
        Await* const awaited = task->awaited;
        if (awaited == nullptr) {
            task = end(*task);
        } else if (awaited->kind == Await::Kind::fork) {
            task = fork(static_cast<Join&>(*awaited));
        } else if (awaited->kind == Await::Kind::call) {
            task = static_cast<Join&>(*awaited).last;
        } else {
            task = suspend(*task, static_cast<Suspension&>(*awaited));
        }
    }
    task_ = nullptr;
    frame_ = nullptr;
}

inline Strand* Stretch::fork(Join& join) noexcept {
    join.float_modes = FloatModes::current().bits();
    try {
        return stack_.push(join);
    } catch (const std::bad_alloc&) {
        join.last->error = std::current_exception();
        return join.strand;
    }
}

Strand* Stretch::suspend(Strand& task, Suspension& suspension) noexcept {
    suspension.strand = &task;
    suspension.run = &run();
    suspension.float_modes = FloatModes::current().bits();
    return suspension.signal.park() ? take_next() : &task;
}

inline Strand* Stretch::end(Strand& task) noexcept {
    Join* const join = task.join;
    if (join == nullptr) [[unlikely]] {
        run().error = std::exchange(task.error, nullptr);
        task_ = nullptr;
        task.handle.destroy();
        run().holders.fetch_sub(1, std::memory_order_relaxed);  // This stretch still holds it.
        return nullptr;
    }
    if (join->kind == Await::Kind::call) {
        return join->strand;
    }
    Strand* next = join->strand;
    if (const std::size_t credit = task.credit, count = join->count; credit != count) {
        if (Strand* sibling = stack_.pop(join)) [[likely]] {
            sibling->credit += credit;
            next = sibling;
        } else if (join->ended.fetch_add(credit, std::memory_order_acq_rel) + credit != count) {
            return take_next();  // Release, and acquire for the last, show the parent what every child wrote.
        }
    }
    FloatModes::of(join->float_modes).adopt();
    return next;
}

Strand* Stretch::take_next() noexcept {
    Strand* const next = stack_.pop(nullptr);
    if (next != nullptr) {
        FloatModes::of(next->join->float_modes).adopt();
    }
    return next;
}

// Acquire and release: the last holder comes after all that the other stretches did.
bool let_go_of_run(TaskRun& run, Outcome& outcome) noexcept {
    if (run.holders.fetch_sub(1, std::memory_order_acq_rel) != 1) {
        return false;
    }
    outcome.error = std::exchange(run.error, nullptr);
    run.core.running.call_of(run.operation).modes.adopt();  // The destructor of the closure may push.
    delete static_cast<CachedRun*>(&run);
    return true;
}

// The task has not ended, so neither has the run.
Operation* Stretch::drive_later(Strand& task, FloatModes modes, std::uint64_t traced_step, Runner& runner) noexcept {
    Core& core = run().core;
    Operation& operation = run().operation;
    run().holders.fetch_add(1, std::memory_order_relaxed);
    {
        const Frame frame{core, operation, &runner};
        operation.status.store(runner.stamper.next(runner.index), std::memory_order_relaxed);
        core.probe != nullptr ? core.probe->resumed(operation, traced_step, runner) : void();
        modes.adopt();
        drive(&task);
        core.probe != nullptr ? core.probe->suspended(operation, runner) : void();
    }
    Outcome outcome;
    return let_go_of_run(run(), outcome) ? core.running.end_outside_body(operation, outcome, &runner) : nullptr;
}

Operation* run_resumption(Operation& record, Runner& runner) noexcept {
    const Suspension& suspension = *record.suspension;
    delete &record;
    Stretch stretch{runner};
    stretch.open(*suspension.run);
    return stretch.drive_later(*suspension.strand, FloatModes::of(suspension.float_modes), suspension.traced_step,
                               runner);
}

constexpr CompoundType resumption_type{{}, &run_resumption};

template <class Make>
void start_run(Context& context, Make make) {
    const Frame& frame = Frame::of(context);
    Stretch stretch{*frame.runner};
    auto run = std::make_unique<CachedRun>(frame.core, frame.operation);
    Strand& task = make(*run);
    stretch.open(*run);
    TaskRun* const started = run.release();
    stretch.drive(&task);
    frame.runner->started_task = started;
}

}  // namespace

void start_task(Context& context, void* closure, Strand& (*make)(void* closure)) {
    start_run(context, [&](TaskRun& /*run*/) -> Strand& { return make(closure); });
}

void start_task(Context& context, void* closure, Strand& (*make)(void* closure, Context& lasting)) {
    start_run(context, [&](TaskRun& run) -> Strand& {
        run.lasting = std::make_unique<Cached<LastingFrame>>(Frame::of(context));
        return make(closure, run.lasting->context);
    });
}

bool end_first_stretch(Runner& runner, Outcome& outcome) noexcept {
    const Stretch stretch{runner};  // Its cache takes the run.
    return let_go_of_run(*std::exchange(runner.started_task, nullptr), outcome);
}

Operation* run_stolen_task(Runner& runner) noexcept {
    Stretch stretch{runner};
    Strand* const task = stretch.steal();
    runner.stamper.expire();
    return task != nullptr ? stretch.drive_later(*task, FloatModes::of(task->join->float_modes), 0, runner) : nullptr;
}

void offer_tasks_of_thread() noexcept {
    for (const Stretch* stretch = Stretch::innermost; stretch != nullptr; stretch = stretch->outer()) {
        stretch->offer_all();
    }
}

// It has the operation's priority and lane. With an `origin` of 0 it counts as nested: such work can renew itself.
Operation* Suspension::wake(const Core& own) noexcept {
    const Operation& operation = run->operation;
    const Core& core = run->core;
    auto* const record = new Operation;  // NOLINT(*-unhandled-exception-at-new): as for a queue that cannot grow.
    record->body = &resumption_type;
    record->flags = attended | (operation.flags & (routed | blocking));
    record->suspension = this;
    record->seq = operation.seq;
    record->priority = operation.rank();
    if (&core == &own) {
        return record;
    }
    const auto kept = core.shared_from_this();  // Or the task might end, and its engine go, while this submits.
    core.executor().submit(std::array{record}, core.own_runner(), Executor::Source::released);
    return nullptr;
}

bool is_resumption(const Operation& record) noexcept { return record.body == &resumption_type; }

std::span<std::byte> lasting_scratch(Frame& lasting, std::size_t size_bytes) {
    auto& frame = static_cast<LastingFrame&>(lasting);
    const std::lock_guard guard{frame.scratch_lock};
    if (frame.scratch == nullptr) {
        frame.scratch = std::make_unique<Scratch>();
    }
    return frame.scratch->take(size_bytes);
}

TaskId current_task() noexcept {
    const Stretch* stretch = Stretch::innermost;
    const Strand* task = stretch != nullptr && stretch->frame() == Frame::current ? stretch->task() : nullptr;
    if (task == nullptr) {
        return {};
    }
    while (task->join != nullptr && task->join->kind == Await::Kind::call) {
        task = task->join->strand;
    }
    return {task, stretch->run().operation.seq};
}

bool is_held_up_by_caller(TaskId task, bool blocks) noexcept {
    for (const Stretch* stretch = Stretch::innermost; stretch != nullptr;
         stretch = blocks ? stretch->outer() : nullptr) {
        for (const Strand* at = stretch->task(); at != nullptr; at = at->join != nullptr ? at->join->strand : nullptr) {
            if (at == task.strand && stretch->run().operation.seq == task.operation) {
                return true;
            }
        }
    }
    return false;
}

void* make_frame(std::size_t size_bytes) {
    const std::size_t index = FrameCache::class_of(size_bytes);
    Stretch* const stretch = Stretch::innermost;
    return stretch != nullptr && index < FrameCache::classes ? stretch->refill(index)
                                                             : FrameDepot::allocate(size_bytes);
}

void note_unrun_task() noexcept {
    if (const Frame* frame = Frame::current; frame != nullptr && std::uncaught_exceptions() == 0) {
        frame->core.log.write(LogLevel::warning,
                              "operation " + frame->operation.describe() +
                                  " has dropped a Task that never ran. Await it, or return it from the body: a "
                                  "std::function<void()> discards it.");
    }
}

void refuse_empty_task() {
    throw std::logic_error{
        "cannot run a Task that is empty, moved from or has been awaited. Call the coroutine again."};
}

}  // namespace rwflow::detail
