// The serial and the seeded executor: one operation at a time, on the threads that call the engine.
// A `Picker` says which.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "engine/determinism/picker.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {

// Note [Taking turns]
// Several threads can be involved: the caller, and a substitute for each body that waits. Which of them runs
// next must not depend on timing. So while nothing runs, the turn goes to the earliest waiting body whose wait
// has ended; failing that, if a body waits, to a substitute; and only then to the caller. Nobody gets it
// while the caller is outside the engine, where it would race with them.
class CallerExecutor final : public Executor {
public:
    /// `journal` may be null.
    CallerExecutor(Core& core, const Journal* journal);

    void start() override;
    void stop() noexcept override;
    void submit(std::span<Operation* const> ready, Runner* from, Source source) noexcept override;
    void after_call(Call call, const ScheduleEvent& event) noexcept override;
    void after_wait_in_body(const ScheduleEvent& event) override;
    void note_event(const ScheduleEvent& event) noexcept override;
    void note_wait(Graph& graph, Operation& step) override;
    void note_draining() noexcept override;
    bool wait(Signal& signal, Deadline deadline) noexcept override;
    void wait_for_room(Signal& signal, Deadline deadline) noexcept override;
    void raise(Signal& signal) noexcept override;
    Operation* take_dependency(Runner& runner, const Operation& step) noexcept override;
    void suspend(Runner& runner, Signal& signal, bool own_signal) override;
    void resume(Runner& runner, Signal& signal) noexcept override;
    void run_loop(Runner& runner, Loop& loop) override;
    void spawn(SpareThreads::Job job) override { spares_.run(std::move(job)); }
    [[nodiscard]] bool reproducible() const noexcept override;

private:
    using Lock = std::unique_lock<std::mutex>;
    /// A body that sleeps in a wait.
    struct Suspended {
        std::uint64_t number = 0;
        std::condition_variable turn;
    };

    void note_call(bool takes_turns) noexcept;
    void lose_order(const char* cause, bool relax = true) noexcept;
    void note_work() noexcept;
    void enter() noexcept;
    void leave() noexcept;
    [[nodiscard]] bool attended() const noexcept { return callers_ > 0 || relaxed_; }
    [[nodiscard]] bool has_work() const noexcept {
        return !ready_->empty() || !resumptions_.empty() || !parked_.empty();
    }
    [[nodiscard]] bool has_next() const noexcept { return !resumptions_.empty() || ready_->has_next(); }
    Operation& take() noexcept;
    void announce() noexcept;
    void note_raised(const Signal& signal) noexcept;
    [[nodiscard]] bool turn_is_free() const noexcept;
    [[nodiscard]] bool callers_turn() const noexcept;
    bool wait(Signal& signal, Deadline deadline, bool patient) noexcept;
    void await_plan(Lock& lock, Deadline deadline, bool timed) noexcept;
    void advance(Lock& lock, const ScheduleEvent* event) noexcept;
    void run_one(Lock& lock, Runner& runner) noexcept;
    void await_completion(Lock& lock, int unsettled_before) noexcept;
    void run_for_caller(Lock& lock, Runner& runner) noexcept;
    void serve_as_substitute(int index) noexcept;
    void watch(int index) noexcept;

    Core& core_;
    const Journal* const journal_;
    const bool planned_;  // Whether the schedule names events.
    SpareThreads spares_;
    std::mutex stop_mutex_;

    mutable std::mutex mutex_;  // Guards all below.
    std::condition_variable changed_;
    std::condition_variable watchdog_;
    const std::unique_ptr<Picker> ready_;
    std::deque<Operation*> resumptions_;  // Like a body whose wait has ended, a task goes on before any other starts.
    std::unordered_map<const Signal*, Suspended> suspended_;
    std::map<std::uint64_t, Suspended*> woken_;  // Those whose signal is raised, by number.
    std::uint64_t suspensions_ = 0;
    std::vector<std::pair<const ScheduleEvent*, Signal*>> parked_;  // Bodies whose turn in the plan has not come.
    Deadline stuck_since_ = never;
    std::uint64_t calls_ = 0;
    int running_ = 0;
    int callers_ = 0;  // Threads in `after_call` or `wait`.
    int buried_ = 0;   // Those of them that are running a body.
    int idle_substitutes_ = 0;
    std::thread::id caller_;
    bool reproducible_ = true;
    bool relaxed_ = false;  // Nobody waits for a turn that another thread may never give up.
    bool diverged_ = false;
    bool stalled_ = false;
    bool draining_ = false;
    bool awaits_completions_ = true;
    bool awaits_turns_ = true;  // Under a plan for several threads, until a body has kept the turn too long.
    bool watching_ = false;
    bool watchdog_idle_ = false;
    bool stopping_ = false;
};

}  // namespace rwflow::detail
