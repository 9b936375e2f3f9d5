// What the cases of the driver of whole programs share.
#pragma once

#include <thread>

#include "tools/bench/scaling/cases.hpp"

namespace rwflow::bench {

/// The sizes are those that the manual names at this value of `--ops`. Less makes them smaller.
inline constexpr int full_size_ops = 30'000;

std::string recursion(const Setting& setting);
std::string suspended(const Setting& setting);
std::string heat_solver(const Setting& setting);
std::string conjugate_gradients(const Setting& setting);

/// The time of `own` over that of `peer`, and both times for each of the `units` of work that they do. After a turn of
/// each to warm up, they run in the order A B B A. A pause after each turn lets that runtime's threads fall asleep.
inline std::string take_turns(const Setting& setting, double units, const std::function<void()>& peer,
                              const std::function<void()>& own) {
    const bool is_full = setting.ops >= full_size_ops;
    const auto turn_ns = [&](const std::function<void()>& work) {
        const double time_ns = elapsed_ns(work);
        std::this_thread::sleep_for(std::chrono::milliseconds{is_full ? 20 : 0});
        return time_ns / units / 2;
    };
    turn_ns(peer);
    turn_ns(own);
    Pair mean{.base_ns = turn_ns(peer), .varied_ns = turn_ns(own)};
    mean.varied_ns += turn_ns(own);
    mean.base_ns += turn_ns(peer);
    return mean.slowdown();
}

}  // namespace rwflow::bench
