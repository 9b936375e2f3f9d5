// What an `Engine` is. It joins the graph, the error model and an executor. Handles keep it alive, inert, after
// its engine has gone (rule 16).
#pragma once

#include <memory>
#include <mutex>
#include <rwflow/engine.hpp>
#include <thread>
#include <vector>

#include "engine/base/fork.hpp"
#include "engine/base/log.hpp"
#include "engine/cuda/gpus.hpp"
#include "engine/graph/claims.hpp"
#include "engine/graph/deadlock.hpp"
#include "engine/graph/failures.hpp"
#include "engine/graph/shards.hpp"
#include "engine/run/back_pressure.hpp"
#include "engine/run/frame.hpp"
#include "engine/topology/placement.hpp"

namespace rwflow::detail {

class Backlog;
class Journal;
class Probe;
class Watchdog;

// Note [Waits that give up]
// A `wait` step keeps the address of its waiter in `ticket`. Whoever performs the step takes it with an
// exchange; a waiter that times out takes it back with another, so exactly one of them gets it. The step that
// is left behind cannot be unlinked. The next such wait adopts it, so that polling piles up no records.
struct Waiter {
    static constexpr std::uint64_t tag = std::uint64_t{1} << 63;  // No `seq` has it.
    static constexpr std::uint64_t given_up = tag;

    [[nodiscard]] std::uint64_t ticket() const noexcept { return tag | reinterpret_cast<std::uintptr_t>(this); }
    static Waiter* of(std::uint64_t ticket) noexcept {
        return reinterpret_cast<Waiter*>(ticket & ~tag);  // NOLINT(performance-no-int-to-ptr)
    }

    Signal signal;
    PoisonPtr poison;
};

/// Lists accesses under the graph's lock, for a layer whose variables can change until then.
class AccessSource {
public:
    virtual ~AccessSource() = default;
    virtual std::span<const Access> list(Graph& graph) = 0;
};

// Lock order: the graph's, then `Claims` or `BackPressure`, then the executor's. Those of `Failures` and of
// each GPU are leaves.
// No code of the user's runs under any of them.
class Core final : public std::enable_shared_from_this<Core>, os::ForkParticipant {
public:
    // lifetime.cpp
    explicit Core(const Options& chosen);
    Core(const Core&) = delete;
    Core& operator=(const Core&) = delete;
    ~Core() override;

    void start();
    /// Drains and joins. From `fail_at` on, it fails the unsettled `Completion`s.
    void shutdown(Deadline fail_at);
    void log_unseen_errors();

    // push.cpp
    Variable* new_variable(std::string_view name);
    void drop(Variable& variable) noexcept;
    bool push(BodyRef body, std::span<const Access> accesses, const PushOptions* extra, const SourceLocation& location,
              PushMode mode, AccessSource* source = nullptr);
    void clear_error(Access access);
    void check_options(const PushOptions& extra);
    Variable& own_variable(Access access, const char* action) const;
    /// Calls `change(Graph&)` under the graph's lock.
    template <class Change>
    auto with_graph(Change&& change);
    /// Under the graph's lock: holds off later writers until the step is passed to `settle`.
    Ref add_hold(std::span<const Access> reads, SourceLocation location);
    /// Bracket the pushes of one launch of a replay, which therefore neither wait for room nor run a body.
    void begin_launch(const Group& group);
    void end_launch(bool pushed) noexcept;
    /// Whether nothing needs to see the operations of a replay one by one.
    [[nodiscard]] bool may_join_operations() const noexcept {
        return !follows_pushes_ && !injects_faults && probe == nullptr && watchdog_ == nullptr;
    }
    [[nodiscard]] bool has_poison() const noexcept { return failures_.any_poison(); }

    // run.cpp
    /// Runs or skips a ready operation. Returns one successor that is now ready, for the caller to run or submit.
    Operation* run(Operation& operation, Runner& runner) noexcept;
    void run_and_submit(Operation& operation, Runner& runner, Executor::Source source) noexcept;
    /// Does nothing unless `ticket` is that of the operation's unsettled `Completion`.
    void settle(Operation& operation, std::uint64_t ticket, std::exception_ptr error) noexcept;

    // issue.cpp
    /// Tells those who watch the GPU's marks of all that have settled, and returns how many those are.
    std::size_t land(Gpu& gpu, Runner& runner) noexcept;
    /// For an operation that is being issued: it does not end before the mark settles, and fails if that is lost.
    static void await_mark(Operation& operation, Mark mark) noexcept;
    /// For a body on a GPU, before the engine makes calls that could replace the error of a launch.
    static void keep_launch_error(Operation& operation) noexcept;

    // host_streams.cpp
    void stream_wait(Device device, Stream stream, Access access, SourceLocation location);
    void gate(Device device, Event event, std::span<const Access> accesses, SourceLocation location);

    // events.cpp
    void count_completions(int change) const noexcept;

    // explain.cpp
    /// Calls `look` under the graph's lock.
    void with_backlog(const std::function<void(const Backlog&)>& look);
    /// Null stands for everything.
    std::string explain(AccessSource* source);
    std::string explain(Access access);
    Counters counters();
    std::uint64_t new_resource_id() noexcept {
        return rare_counts_.resources.fetch_add(1, std::memory_order_relaxed) + 1;
    }

    // wait.cpp
    bool wait(Access access, Deadline deadline);
    bool wait(AccessSource& source, Deadline deadline);
    bool wait_all(GroupState* group, Deadline deadline);
    /// Sleeps until `signal` is raised through the executor, while another thread stands in for this one.
    void sleep(Signal& signal, Deadline deadline);
    /// For an operation that is starved of memory: see `find_outlook`.
    Outlook outlook(const Operation& starved, std::uint64_t& horizon);

    [[nodiscard]] int workers() const noexcept { return static_cast<int>(placement_.workers.size()); }
    [[nodiscard]] std::size_t expected_backlog() const noexcept {
        return std::min(options.max_pending_ops, tuning::max_reserved_ops);
    }
    [[nodiscard]] Executor& executor() const noexcept { return *executor_; }
    Shards& shards() noexcept { return shards_; }
    BackPressure& back_pressure() noexcept { return back_pressure_; }
    [[nodiscard]] Runner* own_runner() const noexcept;
    Tally& tally_of(int worker) noexcept { return back_pressure_.tally_of(worker); }

    /// Checked access sets it, for good. It is called once a closure is destroyed, and may fail the operation.
    /// Relaxed: it is set before the push of any operation that needs it.
    std::atomic<void (*)(const Operation&, std::exception_ptr& error) noexcept> inspector{nullptr};
    const Options options;
    const bool injects_faults = injects_any(options.faults);
    const Log log;
    const std::vector<int> granted_cpus;
    Gpus gpus{*this};
    std::unique_ptr<Probe> probe;  // Mostly null. Constant once the engine is made.

private:
    friend class Stretch;
    class Edit;
    class Released;
    enum class State : std::uint8_t {
        unstarted,  // Also in a forked child, until its first push.
        open,
        closing,  // Only operations may still push.
        closed,
    };

    // lifetime.cpp
    [[nodiscard]] std::unique_ptr<Executor> make_executor();
    bool try_close();
    std::vector<Ref> unsettled_completions(bool refuse_pushes);
    bool log_unsettled_completions();

    // push.cpp
    void require_open(Edit& edit);
    bool admit(Edit& edit, std::size_t bytes, PushMode mode);
    void apply_options(Records& records, Operation& operation, const PushOptions& extra);

    // run.cpp
    [[nodiscard]] bool is_admitted(Operation& operation, Runner& runner) noexcept;
    [[nodiscard]] bool acquire_claims(Operation& operation, Runner& runner) noexcept;
    void count_failure(const Operation& operation, const Outcome& outcome, Runner* runner) noexcept;
    bool screen(Operation& operation, Frame& frame, Outcome& outcome, bool look_for_poison) noexcept;
    void end_outside_body(Operation& operation, Outcome& outcome, Runner* runner) noexcept;
    Operation* end(Operation& operation, Outcome& outcome, Runner* runner) noexcept;
    void perform(Operation& step) noexcept;
    void perform_steps(Operation* steps) noexcept;
    void free_variable(Variable& variable) noexcept;

    // faults.cpp
    void plan_faults(Operation& operation, const Operation* pusher);
    bool survives_faults(Operation& operation, Outcome& outcome) const noexcept;
    void drop_if_hit(const Operation& operation, std::exception_ptr& error) const noexcept;

    // issue.cpp
    void run_on_gpu(Operation& operation, Runner& runner) noexcept;
    void issue(Operation& operation, Runner& runner) noexcept;
    bool run_gpu_body(Operation& operation, Frame& frame, Outcome& outcome) noexcept;
    void take_off(Operation& operation, Runner& runner) noexcept;
    void note_settled(Operation& operation, Runner& runner, const Gpu* here) noexcept;
    void end_on_gpu(Operation& operation, Outcome& outcome, Runner& runner) noexcept;
    void close_issue_step(Operation* step) noexcept;

    // wait.cpp
    bool await(Edit& edit, Ref step, Waiter& waiter, Deadline deadline, Ref& given_up, std::uint64_t variable = 0);
    void check_for_own_hold(Graph& graph, Operation& step);
    void check_for_deadlock(Graph& graph, Blocked waiter);
    void block(Signal& signal, const Operation* step, Deadline deadline);
    bool await_ended(Scope& scope, Ref& given_up, Deadline deadline);
    bool wait(Edit& edit, std::span<const Access> accesses, Deadline deadline);
    std::vector<Ref> holds_of_this_thread();

    // events.cpp
    void note_push(Operation& operation);
    void note_start(const Operation& operation) noexcept;
    void after_push() noexcept;
    void after_wait(const Variable* variable);
    void end_journal();

    // fork.cpp
    void lock_for_fork() noexcept override;
    void unlock_after_fork() noexcept override;
    void recover_in_child() noexcept override;
    std::vector<Ref> unfinished();
    void abandon(Operation& operation, const std::exception_ptr& error);

    const Placement placement_;
    std::unique_ptr<Journal> journal_;  // Mostly null.
    std::unique_ptr<Executor> executor_;
    const bool runs_on_callers_;
    const bool follows_pushes_;  // Whether the executor or the journal needs `after_push`.
    std::weak_ptr<Core> self_;
    Failures failures_;
    BackPressure back_pressure_;
    alignas(2 * cache_line_bytes) Claims claims_;

    // Guarded by the graph's lock.
    alignas(2 * cache_line_bytes) State state_ = State::unstarted;
    Shards shards_;
    std::vector<Blocked> blocked_;
    std::vector<std::pair<Ref, std::thread::id>> holds_;  // Some may have ended.
    Ref given_up_wait_;
    Ref given_up_shutdown_;
    FaultSite outside_site_;

    std::atomic<std::uint64_t> variables_made_{0};
    // Relaxed: they publish nothing.
    alignas(cache_line_bytes) struct {
        std::atomic<std::uint64_t> failed{0};
        std::atomic<std::uint64_t> skipped{0};
        std::atomic<Clock::rep> throttled{0};
        std::atomic<std::uint64_t> resources{0};
    } rare_counts_;
    SpinLock naming_;  // See Note [Naming what may end]. After the graph's lock, and before that of `Claims`.
    std::unique_ptr<Watchdog> watchdog_;  // Mostly null.
    Watchdog* forked_watchdog_ = nullptr;
    std::vector<Executor*> forked_executors_;  // Those of parent processes, which cannot be destroyed.
    Journal* forked_journal_ = nullptr;
};

inline Runner* Core::own_runner() const noexcept {
    Runner* runner = Frame::current != nullptr ? Frame::current->runner : nullptr;
    return runner != nullptr && &runner->executor == executor_.get() ? runner : nullptr;
}

}  // namespace rwflow::detail

#include "engine/run/edit.hpp"
