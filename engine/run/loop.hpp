// One call of `parallel_for`, and how several threads share it.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <rwflow/parallel_for.hpp>

#include "engine/run/frame.hpp"

namespace rwflow::detail {

class Loop {
public:
    Loop(const Frame& caller, std::size_t begin, std::size_t end, std::size_t least, LoopBody body) noexcept
        : first{begin}, last{end}, grain{least}, caller_{caller}, body_{body} {}

    /// Calls `work`, which calls `run_range`, as part of the loop's operation.
    template <class Work>
    void take_part(Runner* runner, Work&& work) const {
        const Frame frame{caller_.core, caller_.operation, runner, true};
        work();
    }
    /// Does nothing once a range has thrown.
    void run_range(std::size_t begin, std::size_t end) noexcept {
        if (failed_.load(std::memory_order_relaxed)) {
            return;
        }
        try {
            take_part(Frame::current->runner, [&] { body_.invoke(body_.function, begin, end); });
        } catch (...) {
            // Relaxed: it only picks one writer. The caller reads `error_` after every thread has left.
            if (!failed_.exchange(true, std::memory_order_relaxed)) {
                error_ = std::current_exception();
            }
        }
    }
    [[nodiscard]] const Operation& operation() const noexcept { return caller_.operation; }
    void rethrow() const {
        if (error_ != nullptr) {
            std::rethrow_exception(error_);
        }
    }

    const std::size_t first;
    const std::size_t last;
    const std::size_t grain;

private:
    const Frame& caller_;
    LoopBody body_;
    std::atomic<bool> failed_{false};
    std::exception_ptr error_;
};

/// Divides one loop at a time among a leader and those who join it. oneTBB does that (loop_team_tbb.cpp),
/// or, in builds without it, a shared counter (loop_team_plain.cpp).
class LoopTeam {
public:
    /// At most `max_threads` take part at once, the leader included.
    static std::unique_ptr<LoopTeam> create(int max_threads);

    LoopTeam() = default;
    LoopTeam(const LoopTeam&) = delete;
    LoopTeam& operator=(const LoopTeam&) = delete;
    virtual ~LoopTeam() = default;

    /// Nobody is in `lead` or `join`.
    virtual void begin(Loop& loop) noexcept = 0;
    /// Whether a part of the loop has not started.
    [[nodiscard]] virtual bool wants_help() const noexcept = 0;
    /// Both return once no part is left to start. The loop has ended when all who take part have returned.
    virtual void lead() = 0;
    virtual void join() noexcept = 0;
};

}  // namespace rwflow::detail
