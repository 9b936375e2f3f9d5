// When a wait gives up.
#pragma once

#include <algorithm>
#include <chrono>

namespace rwflow::detail {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
inline constexpr Deadline never = Deadline::max();

/// A timeout of more than about thirty years is `never`; one that is negative or NaN has passed.
inline Deadline deadline_after(std::chrono::duration<double> timeout) noexcept {
    if (timeout.count() > 1e9) {
        return never;
    }
    return Clock::now() + (timeout.count() > 0 ? std::chrono::ceil<Clock::duration>(timeout) : Clock::duration{});
}

inline bool has_passed(Deadline deadline) noexcept { return deadline != never && Clock::now() >= deadline; }

}  // namespace rwflow::detail
