// The work-stealing workers. docs/internals/scheduler.md gives the whole picture.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "engine/run/blocking_lane.hpp"
#include "engine/run/executor.hpp"
#include "engine/run/gpu_worker.hpp"
#include "engine/run/idle.hpp"
#include "engine/run/inbox.hpp"
#include "engine/run/open_loops.hpp"
#include "engine/run/priority_queues.hpp"
#include "engine/run/steering.hpp"
#include "engine/run/threads.hpp"
#include "engine/run/work_queue.hpp"
#include "engine/topology/placement.hpp"

namespace rwflow::detail {

class ThreadedExecutor final : public Executor {
public:
    ThreadedExecutor(Core& core, const Placement& placement);

    void start() override;
    void stop() noexcept override;
    void attach(Gpu& gpu) override;
    void submit(std::span<Operation* const> ready, Runner* from, Source source) noexcept override;
    void note_post() noexcept override { idle_.notify(); }
    bool wait(Signal& signal, Deadline deadline) noexcept override;
    [[nodiscard]] Operation* let_others_pass(Runner& runner, Operation& next) noexcept override;
    Operation* take_dependency(Runner& runner, const Operation& step) noexcept override;
    [[nodiscard]] bool take_if_next(Runner& runner, const Operation& operation) noexcept override;
    void suspend(Runner& runner, Signal& signal, bool own_signal) override;
    void resume(Runner& runner, Signal& signal) noexcept override;
    void run_loop(Runner& runner, Loop& loop) override;
    void spawn(SpareThreads::Job job) override { spares_.run(std::move(job)); }
    [[nodiscard]] bool reproducible() const noexcept override { return false; }
    [[nodiscard]] bool has_idle_worker() const noexcept override { return idle_.any(); }

private:
    using End = WorkQueue::End;

    // Note [Substituting]
    // A slot is one worker's share of the machine. When its last thread blocks in a wait, a spare takes it
    // over. The waiter goes on the moment its wait ends, without asking for the slot back, since the substitute's
    // body may in turn be waiting for it; the substitute leaves when that body has ended.
    //
    // A thread that blocks while it helps with a loop also holds up the loop's leader, who cannot know, and
    // the leaders of the loops around that. It gets a substitute for each of them too.
    struct Slot {
        WorkQueue queue;
        int index = 0;
        std::vector<int> victims;
        os::Thread thread;
        std::mutex mutex;             // Held to change `surplus`.
        std::atomic<int> surplus{0};  // How many of its substitutes should leave.
    };
    struct Worker : Runner {
        Slot* slot = nullptr;  // Null on the blocking lane, and for a GPU.
        bool substitute = false;
        GpuWorker* gpu = nullptr;
        bool relieves = false;  // It is the relief of `gpu`.
        int leaders = 0;        // How many cannot finish their loops without this thread.
        unsigned turn = 0;
        unsigned fair_round = 0;
        unsigned fair_turn = 0;        // The `turn` of the last fair one,
        std::uint64_t fair_at_ms = 0;  // and when the next is due, by the coarse clock.
        unsigned seen_urge = 0;
        unsigned source = 0;  // Where it looks first for what other threads have pushed.
        Clock::time_point poll_at{};
        std::chrono::microseconds poll_pause = tuning::poll_pause;
        unsigned polled_turn = 0;
        Steering::Seat seat{};
        OpenLoops::Habits loop_habits{};
    };

    void work(Worker self) noexcept;
    Operation* choose(Worker& self, Operation* successor) noexcept;
    Operation* take_best(Worker& self, Operation* successor) noexcept;
    Operation* give_way(Worker& self, Operation* next) noexcept;
    Operation* be_fair(Worker& self, Operation* next) noexcept;
    Operation* answer_urge(Worker& self, Operation* next) noexcept;
    Operation* search(Worker& self) noexcept;
    Operation* help_with_loops(Worker& self, OpenLoops::Board* board) noexcept;
    bool sleep(Worker& self, bool doze) noexcept;
    Operation* look_nearby(Worker& self, Clock::time_point now) noexcept;
    Operation* look_around(Worker& self, Clock::time_point now) noexcept;
    std::span<Operation*> take_pushed(Worker& self, std::span<Operation*> room) noexcept;
    Operation* keep(Worker& self, std::span<Operation* const> taken) noexcept;
    void enqueue(WorkQueue& queue, std::span<Operation* const> operations, End end) noexcept;
    void route(Operation& operation, Slot* from) noexcept;
    [[nodiscard]] std::size_t pushed_count() const noexcept;
    [[nodiscard]] bool any_work() noexcept;
    [[nodiscard]] bool should_leave(const Worker& self) const noexcept;
    bool leave(Worker& self) noexcept;
    void suspend_lane(const Worker& self);
    void resume_lane(const Worker& self) noexcept;

    Core& core_;
    const Placement& placement_;
    std::vector<Slot> slots_;
    std::atomic<bool> stopping_{false};

    std::array<Inbox, tuning::max_shards> inboxes_;
    WorkQueue incoming_;  // The rest of what comes from threads that have no slot.
    PriorityQueues prioritised_;
    Idle idle_;
    OpenLoops loops_;
    Steering steering_;
    alignas(2 * cache_line_bytes) std::atomic<unsigned> urge_{0};  // Changes when somebody starts to wait.
    alignas(2 * cache_line_bytes) SpareThreads spares_;
    BlockingLane blocking_lane_;
    std::array<std::unique_ptr<GpuWorker>, max_gpus> gpu_workers_;  // Changed under `stop_mutex_`.
    std::atomic<bool> warned_of_threads_{false};
    std::mutex stop_mutex_;
};

}  // namespace rwflow::detail
