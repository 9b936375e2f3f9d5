// Looks at the test's own process.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <iterator>
#include <thread>

namespace rwflow::test {

inline long entries_in(const char* folder) {
    return std::distance(std::filesystem::directory_iterator{folder}, std::filesystem::directory_iterator{});
}

inline long thread_count() { return entries_in("/proc/self/task"); }

/// A joined thread lingers in /proc for a moment.
inline bool threads_fall_to(long count) {
    for (int look = 0; look < 20'000 && thread_count() > count; ++look) {
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    return thread_count() <= count;
}

template <class Check>
bool holds_in_child(Check&& check) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(check() ? 0 : 1);
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace rwflow::test
