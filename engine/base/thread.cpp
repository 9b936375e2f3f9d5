#include "engine/base/thread.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <system_error>

namespace rwflow::detail::os {
namespace {

// Room for 8,192 CPUs, the most that Linux can be built for.
using CpuMask = std::array<cpu_set_t, 8>;
constexpr int max_cpus = sizeof(CpuMask) * 8;

}  // namespace

void Thread::start(std::size_t stack_bytes, std::function<void()> main) {
    main_ = std::move(main);
    const auto enter = [](void* self) noexcept -> void* {
        static_cast<Thread*>(self)->main_();
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    int error = stack_bytes != 0 ? pthread_attr_setstacksize(&attributes, stack_bytes) : 0;
    if (error == 0) {
        error = pthread_create(&handle_, &attributes, enter, this);
    }
    pthread_attr_destroy(&attributes);
    if (error != 0) {
        throw std::system_error{error, std::generic_category(),
                                "cannot start a thread (check Options::stack_bytes, `ulimit -u` and the pids limit)"};
    }
    started_ = true;
}

void Thread::join() noexcept {
    if (started_) {
        pthread_join(handle_, nullptr);
        started_ = false;
    }
}

void name_this_thread(const std::string& name) noexcept {
    std::array<char, 16> shortened{};
    name.copy(shortened.data(), shortened.size() - 1);
    pthread_setname_np(pthread_self(), shortened.data());
}

int current_cpu() noexcept { return sched_getcpu(); }

bool bind_this_thread(std::span<const int> cpus) noexcept {
    CpuMask mask{};
    for (const int cpu : cpus) {
        if (cpu >= 0 && cpu < max_cpus) {
            CPU_SET_S(cpu, sizeof mask, mask.data());
        }
    }
    return sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

void move_this_thread(int cpu) noexcept {
    CpuMask mask{};
    if (sched_getaffinity(0, sizeof mask, mask.data()) == 0 && CPU_ISSET_S(cpu, sizeof mask, mask.data()) &&
        bind_this_thread(std::array{cpu})) {
        sched_setaffinity(0, sizeof mask, mask.data());
    }
}

std::span<const std::byte> stack_of_this_thread() noexcept {
    // Asking costs system calls, and for the main thread a read of /proc.
    thread_local const std::span<const std::byte> stack = [] {
        void* lowest = nullptr;
        std::size_t size_bytes = 0;
        if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
            pthread_attr_getstack(&attributes, &lowest, &size_bytes);
            pthread_attr_destroy(&attributes);
        }
        return std::span{static_cast<const std::byte*>(lowest), size_bytes};
    }();
    return stack;
}

bool stack_is_mostly_free() noexcept {
    const std::span stack = stack_of_this_thread();
    return !stack.empty() && std::greater<const void*>{}(__builtin_frame_address(0), stack.data() + stack.size() / 2);
}

void futex_wait(const std::atomic<std::uint32_t>& word, std::uint32_t expected, Deadline deadline) noexcept {
    // steady_clock is CLOCK_MONOTONIC, which FUTEX_WAIT_BITSET measures its absolute time on.
    const auto nanoseconds = std::chrono::nanoseconds{deadline.time_since_epoch()}.count();
    const timespec until{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
    syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, expected, deadline == never ? nullptr : &until, nullptr,
            FUTEX_BITSET_MATCH_ANY);
}

void futex_wake(const std::atomic<std::uint32_t>* word) noexcept {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
}

}  // namespace rwflow::detail::os
