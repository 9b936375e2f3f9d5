// A flag that one thread waits for and another raises.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "engine/base/cpu.hpp"
#include "engine/base/deadline.hpp"
#include "engine/base/thread.hpp"
#include "engine/base/tuning.hpp"

namespace rwflow::detail {

struct Always {
    bool operator()() const noexcept { return true; }
};

/// Paces a spin loop, and says when it has gone on for long enough.
class Spinner {
public:
    explicit Spinner(Clock::duration limit, Deadline deadline = never) noexcept
        : now_{Clock::now()}, yield_at_{now_ + tuning::yield_period}, end_{std::min(now_ + limit, deadline)} {}

    template <class MayYield = Always>
    bool spin(MayYield may_yield = {}) noexcept {
        relax();
        now_ = Clock::now();
        if (now_ >= end_) {
            return false;
        }
        if (now_ >= yield_at_) {
            if (may_yield()) {
                std::this_thread::yield();
            }
            now_ = Clock::now();
            yield_at_ = now_ + tuning::yield_period;
        }
        return true;
    }
    [[nodiscard]] Clock::time_point now() const noexcept { return now_; }

private:
    Clock::time_point now_;
    Clock::time_point yield_at_;
    Clock::time_point end_;
};

/// The waiter may destroy it as soon as it has seen it raised.
class Signal {
public:
    // Release here and acquire below show the waiter what the raiser wrote.
    /// Returns whether the waiter has parked, and so is the caller's to resume.
    bool raise() noexcept {
        const auto* word = &state_;
        const std::uint32_t before = state_.exchange(up, std::memory_order_acq_rel);
        if (before == asleep) {
            os::futex_wake(word);
        }
        return before == parked;
    }
    /// For a waiter that has no thread. Returns false if the signal is raised. Otherwise the raiser takes over, and
    /// sees what the caller has written.
    [[nodiscard]] bool park() noexcept {
        auto expected = down;
        return state_.compare_exchange_strong(expected, parked, std::memory_order_acq_rel);
    }
    [[nodiscard]] bool raised() const noexcept { return state_.load(std::memory_order_acquire) == up; }
    /// Only for the waiter, while nobody can raise it.
    void lower() noexcept { state_.store(down, std::memory_order_relaxed); }

    /// Both return whether it is raised.
    template <class MayYield = Always>
    [[nodiscard]] bool spin(Deadline deadline = never, MayYield may_yield = {}) const noexcept {
        for (Spinner spinner{tuning::wait_spin_time, deadline}; !raised() && spinner.spin(may_yield);) {
        }
        return raised();
    }
    bool sleep(Deadline deadline = never) noexcept {
        auto expected = down;
        state_.compare_exchange_strong(expected, asleep, std::memory_order_relaxed);
        while (!raised() && !has_passed(deadline)) {
            os::futex_wait(state_, asleep, deadline);
        }
        return raised();
    }

private:
    static constexpr std::uint32_t down = 0;
    static constexpr std::uint32_t asleep = 1;
    static constexpr std::uint32_t up = 2;
    static constexpr std::uint32_t parked = 3;
    std::atomic<std::uint32_t> state_{down};
};

}  // namespace rwflow::detail
