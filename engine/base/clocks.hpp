// Clocks that are cheaper to read than `steady_clock`, and the times of threads.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace rwflow::detail::os {

/// Steady. It moves only with the kernel's tick, every 1 to 10 ms.
std::uint64_t coarse_milliseconds() noexcept;

/// Counts at a steady but unknown rate, alike on all CPUs: the time stamp counter, where the kernel trusts that.
class TickClock {
public:
    TickClock();

    [[nodiscard]] std::uint64_t now() const noexcept {
#if defined(__x86_64__)
        if (use_counter_) [[likely]] {
            return __builtin_ia32_rdtsc();
        }
#endif
        return static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
    }

private:
    bool use_counter_ = false;
};

struct ThreadTimes {
    std::uint64_t cpu_ns = 0;
    std::uint64_t queued_ns = 0;  // Runnable, but without a CPU.
};

/// Of the machine, whatever this process is granted.
int online_cpus() noexcept;
/// The system's number of the calling thread.
int thread_id() noexcept;
/// For a thread of this process. Empty if it has exited, or the kernel keeps no such times.
std::optional<ThreadTimes> thread_times(int thread_id);

}  // namespace rwflow::detail::os
