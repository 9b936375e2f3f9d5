// One call of `parallel_for`, and how several threads share it.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <rwflow/parallel_for.hpp>

#include "engine/run/frame.hpp"

namespace rwflow::detail {

/// It fills one cache line, which helpers read while the leader writes to the stack around it.
class alignas(cache_line_bytes) Loop {
public:
    Loop(const Frame& caller, std::size_t begin, std::size_t end, std::size_t least, LoopBody call) noexcept
        : first{begin}, last{end}, grain{least}, body{call}, caller_{caller} {}

    /// Calls `work`, which calls `run_range`, as part of the loop's operation.
    template <class Work>
    void take_part(Runner* runner, Work&& work) const {
        Frame frame{caller_.core, caller_.operation, runner, true};
        frame.launch = caller_.launch;
        frame.scope = caller_.scope;
        work();
    }
    /// Does nothing once a range has thrown.
    void run_range(std::size_t begin, std::size_t end) noexcept {
        if (failed_.load(std::memory_order_relaxed)) {
            return;
        }
        modes_.adopt();
        try {
            take_part(Frame::current->runner, [&] { body.invoke(body.function, begin, end); });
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
    const LoopBody body;

private:
    const Frame& caller_;
    const FloatModes modes_ = FloatModes::current();
    std::atomic<bool> failed_{false};
    std::exception_ptr error_;
};

/// Divides one loop at a time among a leader and at most `workers` helpers.
class LoopTeam {
public:
    /// Quick to start: see Note [Shares].
    static std::unique_ptr<LoopTeam> with_shares(int workers);
    /// Through oneTBB, if the build has it.
    static std::unique_ptr<LoopTeam> with_stealing(int workers);

    LoopTeam() = default;
    LoopTeam(const LoopTeam&) = delete;
    LoopTeam& operator=(const LoopTeam&) = delete;
    virtual ~LoopTeam() = default;

    /// Nobody is in `lead` or `join`.
    virtual void begin(Loop& loop) noexcept = 0;
    /// Both return once no part is left to start. The loop has ended when all who take part have returned.
    virtual void lead(int worker) = 0;
    virtual void join(int worker) noexcept = 0;
};

}  // namespace rwflow::detail
