// Loops without oneTBB, whose synchronisation ThreadSanitizer cannot see.
#include <algorithm>

#include "engine/run/loop.hpp"

namespace rwflow::detail {
namespace {

class PlainTeam final : public LoopTeam {
public:
    explicit PlainTeam(int max_threads) : shares_{4 * static_cast<std::size_t>(max_threads)} {}

    void begin(Loop& loop) noexcept override {
        loop_ = &loop;
        next_.store(loop.first, std::memory_order_relaxed);
    }
    [[nodiscard]] bool wants_help() const noexcept override {
        return next_.load(std::memory_order_relaxed) < loop_->last;
    }
    void lead() override { join(); }

    // Ranges shrink towards the end, so that all finish together. Relaxed: the counter only divides indexes.
    void join() noexcept override {
        for (std::size_t begin = next_.load(std::memory_order_relaxed); begin < loop_->last;) {
            const std::size_t left = loop_->last - begin;
            const std::size_t end = begin + std::min(left, std::max(loop_->grain, left / shares_));
            if (next_.compare_exchange_weak(begin, end, std::memory_order_relaxed)) {
                loop_->run_range(begin, end);
                begin = end;
            }
        }
    }

private:
    const std::size_t shares_;
    Loop* loop_ = nullptr;
    std::atomic<std::size_t> next_{0};
};

}  // namespace

std::unique_ptr<LoopTeam> LoopTeam::create(int max_threads) { return std::make_unique<PlainTeam>(max_threads); }

}  // namespace rwflow::detail
