// What an `Engine` is: the owner of tracking, running, waiting and issuing, and of the state that those four share.
// Handles keep the core alive, inert, after its engine has gone (rule 16).
#pragma once

#include <memory>
#include <rwflow/engine.hpp>
#include <vector>

#include "engine/base/fork.hpp"
#include "engine/base/lifeline.hpp"
#include "engine/base/log.hpp"
#include "engine/cuda/gpus.hpp"
#include "engine/graph/claims.hpp"
#include "engine/run/assembly.hpp"
#include "engine/run/back_pressure.hpp"
#include "engine/run/issuing.hpp"
#include "engine/run/probe.hpp"
#include "engine/run/running.hpp"
#include "engine/run/tracking.hpp"
#include "engine/run/waiting.hpp"
#include "engine/topology/placement.hpp"

namespace rwflow::detail {

// Lock order: the graph's, then `Addresses`, `Claims` or `BackPressure`, then the executor's. Those of `Failures`, then
// `Groups`, and of each GPU come last. No code of the user's runs under any of them.
class Core final : public std::enable_shared_from_this<Core>, os::ForkParticipant {
public:
    /// `resolved` has been checked, and merged with the environment.
    Core(Options resolved, std::unique_ptr<Assembly> (*assemble)(Core& core));
    Core(const Core&) = delete;
    Core& operator=(const Core&) = delete;
    ~Core() override;

    void start();
    /// Drains and joins. From `fail_at` on, it fails the unsettled `Completion`s.
    void shutdown(Deadline fail_at);
    /// Those of a parent process are left to the parent.
    void log_unseen_errors(const Log& to);

    [[nodiscard]] int workers() const noexcept { return static_cast<int>(placement.workers.size()); }
    [[nodiscard]] std::size_t expected_backlog() const noexcept {
        return std::min(options.max_pending_ops, tuning::max_reserved_ops);
    }
    [[nodiscard]] Executor& executor() const noexcept { return running.executor(); }
    Shards& shards() noexcept { return tracking.shards(); }
    Tally& tally_of(int worker) noexcept { return back_pressure.tally_of(worker); }
    /// The calling thread, if it is running an operation for this engine's executor.
    [[nodiscard]] Runner* own_runner() const noexcept {
        Runner* runner = Frame::current != nullptr ? Frame::current->runner : nullptr;
        return runner != nullptr && &runner->executor == &executor() ? runner : nullptr;
    }

    const Options options;
    const Log log;
    const std::vector<int> granted_cpus;
    Gpus gpus;
    const Placement placement;
    const std::unique_ptr<Assembly> assembly;
    /// Checked access sets it as it sets `inspector`. It is called before other threads may join a `parallel_for`.
    std::atomic<void (*)() noexcept> before_shared_loop{nullptr};

    // Every push and every run reads this cache line, up to the executor in `running`, and none writes it.
    alignas(cache_line_bytes) std::unique_ptr<Probe> probe;  // Mostly null. Constant once the engine is made.
    /// Checked access sets it, for good. It is called once a closure is destroyed, and may fail the operation.
    /// Relaxed: it is set before the push of any operation that needs it.
    std::atomic<void (*)(const Operation&, std::exception_ptr& error) noexcept> inspector{nullptr};
    const FloatModes usual_modes = FloatModes::current();
    const bool injects_faults = injects_any(options.faults);
    const bool runs_on_callers = options.schedule != Schedule::threaded;
    /// Whether the executor or a probe must be told when a push from outside is about to return.
    const bool follows_pushes = runs_on_callers || assembly->names_events();
    Running running{*this};
    Issuing issuing{*this};

    alignas(cache_line_bytes) Groups groups;
    Failures failures{groups};
    BackPressure back_pressure;
    alignas(2 * cache_line_bytes) Claims claims;
    Tracking tracking;
    Waiting waiting{*this};
    Lifeline lifeline;  // The `Engine` owns it. Variables that have a handle, and storages, depend on it.

    /// Leaves, for what a layer keeps in its variables. A fork takes them all.
    StripedLock<64> data_locks;

    /// Counts of what is rare. Relaxed: they publish nothing.
    alignas(cache_line_bytes) struct {
        std::atomic<std::uint64_t> failed{0};
        std::atomic<std::uint64_t> skipped{0};
        std::atomic<Clock::rep> throttled{0};
        std::atomic<std::uint64_t> resources{0};
        std::atomic<std::uint64_t> held_open{0};  // Asynchronous operations that are pending, and host guards.
    } counts;

private:
    std::vector<Ref> unsettled_completions(bool refuse_pushes);
    void abandon_completions(bool refuse_pushes, const char* reason);
    bool log_unsettled_completions();

    // exit.cpp
    std::function<void()> task_at_exit(os::ExitStage stage) override;
    void drain_at_exit();
    void abandon_stalled_completions();

    // fork.cpp
    void lock_for_fork() noexcept override;
    void unlock_after_fork() noexcept override;
    void recover_in_child() noexcept override;
    std::vector<Ref> unfinished();
    void abandon(Operation& operation, const std::exception_ptr& error);

    Ref given_up_shutdown_;         // Guarded by the graph's lock.
    bool stalled_at_exit_ = false;  // Only the exiting thread uses it.
};

/// A span of the calling thread, if the engine has a probe.
class ProbedSpan {
public:
    ProbedSpan(const Core& core, trace::Event kind, std::uint64_t subject = 0, Runner* runner = nullptr) noexcept
        : probe_{with_probes ? core.probe.get() : nullptr}, runner_{runner} {
        if (probe_ != nullptr) [[unlikely]] {
            probe_->begin(kind, subject, runner);
        }
    }
    ProbedSpan(const Core& core, const trace::Copy& copy) noexcept : probe_{core.probe.get()} {
        if (probe_ != nullptr) [[unlikely]] {
            probe_->begin(copy);
        }
    }
    ProbedSpan(const ProbedSpan&) = delete;
    ProbedSpan& operator=(const ProbedSpan&) = delete;
    ~ProbedSpan() {
        if (probe_ != nullptr) [[unlikely]] {
            probe_->end(runner_);
        }
    }

private:
    Probe* probe_;
    Runner* runner_ = nullptr;
};

}  // namespace rwflow::detail
