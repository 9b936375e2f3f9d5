// The tasks that `all` has forked, and that have not started. They are no records of the graph.
//
// A thread that runs tasks leases a stack. It runs the first child of a fork at once and pushes the others, and pops
// the newest when it runs out. An idle worker steals the oldest, which as a rule has the most work under it. Stacks
// last as long as the executor, so a worker may look at any of them at any time. Each is a queue of Note [Sleeping].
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
        /// The stack is empty. Workers may take its tasks only if `thieves` is given.
        void open(TaskRun& run, Idle* thieves) noexcept {
            run_ = &run;
            thieves_ = thieves;
        }
        [[nodiscard]] TaskRun& run() const noexcept { return *run_; }

        /// Pushes all children of the fork but the first, which it returns.
        Strand* push(const Join& fork) {
            Strand* child = fork.last;
            {
                const std::lock_guard guard{lock_};
                tasks_.reserve(tasks_.size() + fork.count);
                for (; child->earlier != nullptr; child = child->earlier) {
                    tasks_.push_back(child);
                }
                note_size();
            }
            if (thieves_ != nullptr) {
                thieves_->notify();
            }
            return child;
        }
        /// The newest task, if it is a child of `fork`. With a null `fork`, any will do.
        Strand* pop(const Join* fork) noexcept {
            const std::lock_guard guard{lock_};
            if (tasks_.empty() || (fork != nullptr && tasks_[tasks_.size() - 1]->join != fork)) {
                return nullptr;
            }
            Strand* const task = tasks_.pop_back();
            note_size();
            return task;
        }

        FrameCache frames;

    private:
        friend class Forks;
        void note_size() noexcept {
            offered_.store(thieves_ != nullptr ? tasks_.size() : 0, std::memory_order_relaxed);
        }

        // The lock guards these. A thief reads the last two only while tasks are offered, and so after `open`.
        alignas(2 * cache_line_bytes) SpinLock lock_;
        std::atomic<std::size_t> offered_{0};  // Relaxed: without the lock it is a hint.
        Ring<Strand*> tasks_;
        TaskRun* run_ = nullptr;
        Idle* thieves_ = nullptr;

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
    FrameDepot depot;

private:
    std::atomic<Stack*> stacks_{nullptr};  // Owns the list. Sequentially consistent, for Note [Sleeping].
};

}  // namespace rwflow::detail
