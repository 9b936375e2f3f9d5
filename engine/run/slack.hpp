// How far the limits of back-pressure are raised for a pusher that may itself be holding up the backlog (rule 13).
//
// Note [Slack]
// While no body runs, nothing but the program can move the backlog, so the limits double. A body that runs may be slow,
// or blocked on something that only the pusher can release, and nobody can tell which. So the limits then creep up
// with the time for which nothing has ended: a slow body costs little memory, and a blocked one only time.
//
// The creep of the byte limit is taken back when any operation ends. That of the limit on operations lasts until one of
// those ends that were pending when it began, so the pushes that it lets in do not undo it. It also speeds up after a
// while, since a record is small.
#pragma once

#include <cstdint>
#include <rwflow/options.hpp>

#include "engine/base/deadline.hpp"

namespace rwflow::detail {

/// One look at all pending operations.
struct Survey {
    bool body_runs = false;  // Work in flight on a GPU counts. A body that waits for the engine does not.
    std::uint64_t last_seq = 0;
    std::uint64_t pending = 0;
    std::uint64_t pending_to_horizon = 0;  // Those up to `Slack::horizon`.
};

/// Guarded by every lock of the graph.
class Slack {
public:
    /// Small enough that sums of limits and counts do not wrap.
    static constexpr std::uint64_t unlimited = std::uint64_t{1} << 62;

    explicit Slack(const Options& options) noexcept : options_{options} {}

    [[nodiscard]] std::uint64_t limit_ops() const noexcept;
    [[nodiscard]] std::uint64_t limit_bytes() const noexcept;
    [[nodiscard]] bool raises_ops() const noexcept { return raise_.doublings != 0 || raise_.ops != 0; }
    [[nodiscard]] bool creeps_bytes() const noexcept { return raise_.bytes != 0; }
    /// Whether the pusher is most likely what the backlog waits for.
    [[nodiscard]] bool blames_pusher() const noexcept { return raise_.doublings != 0 || raise_.out_of_patience; }
    [[nodiscard]] std::uint64_t horizon() const noexcept { return raise_.horizon; }

    /// `count` is that of all operations that have ever ended.
    void note_ended(std::uint64_t count) noexcept;
    /// Puts the limits back.
    void clear() noexcept { raise_ = {}; }
    /// For a pusher that has found no room. Returns whether it is to call `adjust`.
    [[nodiscard]] bool note_refusal(Clock::time_point now) noexcept;
    void adjust(Clock::time_point now, const Survey& survey) noexcept;

private:
    struct Raise {
        unsigned doublings = 0;
        std::uint64_t ops = 0;
        std::uint64_t bytes = 0;
        bool out_of_patience = false;
        bool seemed_idle = false;               // The last survey found no body running.
        Clock::time_point quiet_since = never;  // The first refusal since an operation ended or the limits doubled.
        Clock::time_point stuck_since = never;  // Since when all operations up to `horizon` have stayed pending.
        std::uint64_t horizon = 0;
        std::uint64_t pending_to_horizon = 0;
        Clock::time_point next_survey{};
    };

    [[nodiscard]] bool is_stalled(Clock::time_point now) const noexcept;
    void creep(Clock::time_point now) noexcept;

    const Options& options_;
    Raise raise_;
    std::uint64_t ended_ = 0;
};

}  // namespace rwflow::detail
