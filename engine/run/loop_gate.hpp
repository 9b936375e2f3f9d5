// How helpers enter and leave a `parallel_for`, and how its leader knows that they have gone.
//
// Note [The gate of a loop]
// One word says whether the gate is open, and counts the helpers inside. A helper enters by a compare-exchange that
// finds the gate open. So once the leader has seen the gate shut and empty, no helper is inside, and none can come.
// A gate serves one loop after another. A helper learns which loop it has entered only afterwards, so it does not
// matter if the word that it compared was read during an earlier one.
//
// Opening is a release and entering an acquire, so a helper sees the loop. Leaving is a release and each look of the
// leader an acquire, so the leader sees what all helpers wrote. For Note [Sleeping], opening is both A1 and A2.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "engine/base/signal.hpp"

namespace rwflow::detail {

class LoopGate {
public:
    /// For the leader. The gate must be shut and empty.
    void open() noexcept { state_.store(is_open, std::memory_order_seq_cst); }

    /// How many helpers are inside, if the gate is open.
    [[nodiscard]] std::optional<int> helpers_if_open() const noexcept {
        const std::uint32_t state = state_.load(std::memory_order_seq_cst);
        return (state & is_open) != 0 ? std::optional{static_cast<int>(state / one_helper)} : std::nullopt;
    }
    /// Fails if the gate is no longer open with that many helpers.
    [[nodiscard]] bool enter(int helpers) noexcept {
        std::uint32_t seen = static_cast<std::uint32_t>(helpers) * one_helper + is_open;
        return state_.compare_exchange_strong(seen, seen + one_helper, std::memory_order_acquire);
    }
    /// A helper leaves when no part of the loop is left to start, so leaving also shuts the gate.
    void leave() noexcept {
        std::uint32_t seen = one_helper;  // A guess: a load would fetch the line only for reading.
        // Acquire: the leader has lowered the signal, and the helpers that left earlier are passed on through it.
        while (!state_.compare_exchange_strong(seen, (seen & ~is_open) - one_helper, std::memory_order_acq_rel)) {
        }
        if (seen == one_helper + is_awaited) {
            emptied_.raise();
        }
    }

    /// For the leader. Returns whether the gate is empty.
    [[nodiscard]] bool shut() noexcept { return state_.fetch_and(~is_open, std::memory_order_acquire) < one_helper; }
    [[nodiscard]] bool empty() const noexcept { return state_.load(std::memory_order_acquire) < one_helper; }
    /// After `shut`.
    void sleep_until_empty() noexcept {
        emptied_.lower();
        if (state_.fetch_add(is_awaited, std::memory_order_acq_rel) >= one_helper) {
            emptied_.sleep();
        }
    }

private:
    static constexpr std::uint32_t is_open = 1;
    static constexpr std::uint32_t is_awaited = 2;
    static constexpr std::uint32_t one_helper = 4;

    std::atomic<std::uint32_t> state_{0};
    Signal emptied_;
};

}  // namespace rwflow::detail
