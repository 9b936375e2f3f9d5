#include "tools/commands/run/compute.hpp"

#include <chrono>
#include <cstdint>
#include <ctime>

#include "tools/commands/run/checksum.hpp"

namespace rwflow::workloads {
namespace {

double thread_seconds() noexcept {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

void compute_for_wall_time(double seconds) noexcept {
    using Clock = std::chrono::steady_clock;
    constexpr std::uint64_t steps_between_readings = 32;  // About 0.1 microseconds.
    const Clock::time_point start = Clock::now();
    volatile std::uint64_t state = 0;
    while (std::chrono::duration<double>{Clock::now() - start}.count() < seconds) {
        for (std::uint64_t step = 0; step < steps_between_readings; ++step) {
            state = fold(state, step);
        }
    }
}

// Some sandboxes count CPU time in ticks of 10 ms, which would stretch every short operation to a tick.
bool thread_clock_is_fine() noexcept {
    constexpr double probe_seconds = 2e-6;
    const double before = thread_seconds();
    compute_for_wall_time(probe_seconds);
    return thread_seconds() > before;
}

}  // namespace

void compute_for(double seconds) noexcept {
    if (seconds <= 0) {
        return;
    }
    static const bool use_thread_clock = thread_clock_is_fine();
    if (!use_thread_clock) {
        compute_for_wall_time(seconds);
        return;
    }
    // The thread's clock costs a system call and the wall clock does not, so this reads the first only to
    // learn how much a preemption took away.
    const double start = thread_seconds();
    double remaining = seconds;
    while (remaining > 0) {
        compute_for_wall_time(remaining);
        remaining = seconds - (thread_seconds() - start);
    }
}

}  // namespace rwflow::workloads
