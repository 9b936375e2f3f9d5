// How every driver takes a time.
#pragma once

#include <chrono>

namespace rwflow::bench {

template <class Work>
double elapsed_ns(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::nano>{std::chrono::steady_clock::now() - start}.count();
}

/// The mean of `passes` calls of `timed_pass`, which returns its own time.
template <class TimedPass>
double mean_ns(int passes, const TimedPass& timed_pass) {
    double total_ns = 0;
    for (int pass = 0; pass < passes; ++pass) {
        total_ns += timed_pass();
    }
    return total_ns / passes;
}

/// The mean of as many calls as add up to 20 ms, so that one interrupt does not decide the figure of a short pass.
template <class TimedPass>
double steady_mean_ns(const TimedPass& timed_pass) {
    constexpr double least_timed_ns = 20e6;
    double total_ns = 0;
    int passes = 0;
    for (; total_ns < least_timed_ns; ++passes) {
        total_ns += timed_pass();
    }
    return total_ns / passes;
}

}  // namespace rwflow::bench
