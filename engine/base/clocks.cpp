#include "engine/base/clocks.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <string>

namespace rwflow::detail::os {

std::uint64_t coarse_milliseconds() noexcept {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return static_cast<std::uint64_t>(now.tv_sec) * 1000 + static_cast<std::uint64_t>(now.tv_nsec) / 1'000'000;
}

// The kernel takes the counter off this list when it finds that CPUs disagree.
TickClock::TickClock() {
    std::ifstream sources{"/sys/devices/system/clocksource/clocksource0/available_clocksource"};
    for (std::string name; sources >> name;) {
        use_counter_ |= name == "tsc";
    }
}

int online_cpus() noexcept { return static_cast<int>(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L)); }

int thread_id() noexcept { return static_cast<int>(syscall(SYS_gettid)); }

std::optional<ThreadTimes> thread_times(int thread_id) {
    std::ifstream file{"/proc/self/task/" + std::to_string(thread_id) + "/schedstat"};
    ThreadTimes times;
    return file >> times.cpu_ns >> times.queued_ns ? std::optional{times} : std::nullopt;
}

}  // namespace rwflow::detail::os
