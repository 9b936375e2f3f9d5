// The tasks that `all` has forked, and that have not started. They are no records of the graph.
//
// A thread that runs tasks leases a stack. It runs the first child of a fork at once and pushes the others, and pops
// the newest when it runs out. An idle worker steals the oldest, which as a rule has the most work under it. Stacks
// last as long as the executor, so a worker may look at any of them at any time. Each is a queue of Note [Sleeping].
//
// While a stack offers a task to every worker already, its newer tasks stay hidden, and pushing or popping them takes
// no lock. The next push or pop after a theft offers them, and so does a wait that puts the thread to sleep.
#pragma once

#include <atomic>
#include <mutex>

#include "engine/base/ring.hpp"
#include "engine/run/frame_depot.hpp"
#include "engine/run/idle.hpp"

namespace rwflow::detail {

struct TaskRun;

class Forks {
public:
    /// Only the holder of its lease calls its members.
    class alignas(2 * cache_line_bytes) Stack {
    public:
        /// The stack is empty. It offers up to `enough` tasks at once to `thieves`, who may be null if that is 0.
        void open(TaskRun& run, Idle* thieves, std::size_t enough) noexcept {
            run_ = &run;
            thieves_ = thieves;
            enough_ = enough;
        }
        [[nodiscard]] TaskRun& run() const noexcept { return *run_; }

        /// Pushes all children of the fork but the first, which it returns.
        Strand* push(const Join& fork) {
            hidden_.reserve(hidden_.size() + fork.count);
            Strand* child = fork.last;
            for (; child->earlier != nullptr; child = child->earlier) {
                hidden_.push_back(child);
            }
            offer_if_few();
            return child;
        }
        /// The newest task, if it is a child of `fork`. With a null `fork`, any will do.
        Strand* pop(const Join* fork) noexcept {
            if (hidden_.empty()) {
                return pop_offered(fork);
            }
            Strand* const task = pop_from(hidden_, fork);
            offer_if_few();
            return task;
        }
        /// Offers the hidden tasks too, unless none may be stolen.
        void offer_all() noexcept { enough_ != 0 ? offer_hidden() : void(); }

        FrameCache frames;

    private:
        friend class Forks;

        static Strand* pop_from(Ring<Strand*>& tasks, const Join* fork) noexcept {
            return tasks.empty() || (fork != nullptr && tasks[tasks.size() - 1]->join != fork) ? nullptr
                                                                                               : tasks.pop_back();
        }
        void offer_if_few() noexcept {
            if (offered_.load(std::memory_order_relaxed) < enough_) [[unlikely]] {
                offer_hidden();
            }
        }
        void offer_hidden() noexcept;
        Strand* pop_offered(const Join* fork) noexcept;

        Ring<Strand*> hidden_;
        Idle* thieves_ = nullptr;
        std::size_t enough_ = 0;

        // The lock guards these. A thief reads `run_` only while tasks are offered, and so after `open`.
        alignas(2 * cache_line_bytes) SpinLock lock_;
        std::atomic<std::size_t> offered_{0};  // The size of `tasks_`. Relaxed: without the lock it is a hint.
        Ring<Strand*> tasks_;
        TaskRun* run_ = nullptr;

        alignas(2 * cache_line_bytes) Stack* next_ = nullptr;
        std::atomic<bool> is_leased_{true};
    };

    Forks() = default;
    Forks(const Forks&) = delete;
    Forks& operator=(const Forks&) = delete;
    ~Forks();

    /// An empty stack: `preferred`, unless that is null or leased.
    [[nodiscard]] Stack& lease(Stack* preferred);
    void give_back(Stack& stack) noexcept;

    /// Takes the oldest task of another stack, and opens the empty `own` for its operation. Up to half of the other's
    /// tasks move there too, if they are siblings of that one. Returns null if it finds none.
    [[nodiscard]] Strand* steal(Stack& own) noexcept;
    /// A hint.
    [[nodiscard]] bool looks_empty() const noexcept;
    /// The look that a worker must take before it sleeps: see Note [Sleeping].
    [[nodiscard]] bool surely_empty() const noexcept;

    /// The workers that may steal. Null if the executor has none.
    Idle* thieves = nullptr;
    std::size_t thief_count = 0;  // So many tasks are enough for one stack to offer.
    FrameDepot depot;

private:
    std::atomic<Stack*> stacks_{nullptr};  // Owns the list. Sequentially consistent, for Note [Sleeping].
};

}  // namespace rwflow::detail
