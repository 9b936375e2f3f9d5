// Loops through oneTBB, on the engine's own threads.
//
// Every slot of the arena is reserved, so oneTBB starts no thread for it. A worker joins by waiting in the
// arena for a task group that a deferred task holds open; while it waits, it steals ranges. Each loop has an
// arena to itself, so a thread that waits there finds no other operation's work.
#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <mutex>
#include <vector>

#include "engine/base/scope_exit.hpp"
#include "engine/run/loop.hpp"

namespace rwflow::detail {
namespace {

class TbbTeam final : public LoopTeam {
public:
    explicit TbbTeam(int max_threads) : arena_{max_threads, static_cast<unsigned>(max_threads)} {
        arena_.initialize();
        holds_.reserve(static_cast<std::size_t>(max_threads));
    }

    void begin(Loop& loop) noexcept override {
        loop_ = &loop;
        unstarted_.store(loop.last - loop.first, std::memory_order_relaxed);
    }

    void lead(int /*worker*/) override {
        arena_.execute([this] {
            const ScopeExit dismiss{[this] { dismiss_helpers(); }};  // In case oneTBB itself throws.
            tbb::task_group_context context{tbb::task_group_context::isolated};
            const auto run = [this](const tbb::blocked_range<std::size_t>& range) {
                // Helpers go back to other operations as soon as the last range has started.
                if (unstarted_.fetch_sub(range.size(), std::memory_order_relaxed) == range.size()) {
                    dismiss_helpers();
                }
                loop_->run_range(range.begin(), range.end());
            };
            tbb::parallel_for(tbb::blocked_range{loop_->first, loop_->last, loop_->grain}, run, context);
        });
    }

    void join(int /*worker*/) noexcept override {
        arena_.execute([this] {
            tbb::task_group group;
            {
                const std::lock_guard guard{mutex_};
                if (unstarted_.load(std::memory_order_relaxed) == 0) {
                    return;
                }
                holds_.push_back(group.defer([] {}));
            }
            group.wait();
        });
    }

private:
    void dismiss_helpers() noexcept {
        const std::lock_guard guard{mutex_};
        unstarted_.store(0, std::memory_order_relaxed);
        holds_.clear();
    }

    tbb::task_arena arena_;
    Loop* loop_ = nullptr;
    std::atomic<std::size_t> unstarted_{0};  // A helper that takes `mutex_` after the dismissal sees 0.
    std::mutex mutex_;
    std::vector<tbb::task_handle> holds_;
};

}  // namespace

std::unique_ptr<LoopTeam> LoopTeam::with_stealing(int workers) {
    return std::make_unique<TbbTeam>(workers + 1);  // The leader may be on the blocking lane.
}

}  // namespace rwflow::detail
