// The serial and the seeded executor: one operation at a time, on the threads that call the engine.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/exec/executor.hpp"
#include "engine/exec/threads.hpp"
#include "engine/exec/work_queue.hpp"

namespace rwflow::detail {

// Note [Taking turns]
// Several threads can be involved: the caller, and a stand-in for each body that waits. Which of them runs
// next must not depend on timing. So while nothing runs, the turn goes to the earliest waiting body whose wait
// has ended; failing that, if a body waits, to a stand-in; and only then to the caller. Nobody gets it
// while the caller is outside the engine, where it would race with them.
class CallerExecutor final : public Executor {
public:
    /// Without a seed, it is the serial executor.
    CallerExecutor(Core& core, std::optional<std::uint64_t> seed);

    void start() override;
    void stop() noexcept override;
    void submit(std::span<Operation* const> ready, Runner* from, Source source) noexcept override;
    void after_push() noexcept override;
    bool wait(Signal& signal, Deadline deadline) noexcept override;
    void raise(Signal& signal) noexcept override;
    Operation* take_dependency(Runner& runner, const Operation& step) noexcept override;
    void suspend(Runner& runner, Signal& signal, bool own_signal) override;
    void resume(Runner& runner, Signal& signal) noexcept override;
    void run_loop(Runner& runner, Loop& loop) override;
    void spawn(SpareThreads::Job job) override { spares_.run(std::move(job)); }
    [[nodiscard]] bool reproducible() const noexcept override;

private:
    using Lock = std::unique_lock<std::mutex>;

    void note_call() noexcept;
    void note_work() noexcept;
    void enter() noexcept;
    void leave() noexcept;
    [[nodiscard]] bool attended() const noexcept { return callers_ > 0 || !reproducible_; }
    [[nodiscard]] const Signal* next_to_resume() const noexcept;
    [[nodiscard]] bool turn_is_free() const noexcept;
    [[nodiscard]] bool callers_turn() const noexcept;
    bool runs_more_now() noexcept;
    std::uint64_t draw() noexcept;
    void run_one(Lock& lock, Runner& runner) noexcept;
    void stand_in(int index) noexcept;
    void watch(int index) noexcept;

    Core& core_;
    const bool seeded_;
    SpareThreads spares_;
    std::mutex stop_mutex_;

    mutable std::mutex mutex_;  // Guards all below.
    std::condition_variable changed_;
    std::condition_variable watchdog_;
    RankedOperations ready_;  // All at one priority, and so in push order.
    std::vector<const Signal*> suspended_;
    std::uint64_t random_state_;
    std::uint64_t calls_ = 0;
    std::size_t held_ = 0;  // How far the pushes are ahead.
    int running_ = 0;
    int callers_ = 0;  // Threads in `after_push` or `wait`.
    int idle_stand_ins_ = 0;
    std::thread::id caller_;
    bool reproducible_ = true;
    bool watching_ = false;
    bool watchdog_idle_ = false;
    bool stopping_ = false;
};

}  // namespace rwflow::detail
