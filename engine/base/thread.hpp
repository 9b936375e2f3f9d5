// Threads and futexes, as Linux has them.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <rwflow/detail/fwd.hpp>
#include <span>
#include <string>

#include "engine/base/deadline.hpp"

namespace rwflow::detail::os {

/// A thread whose stack size can be chosen. It must be joined before it is destroyed or started again.
class Thread {
public:
    Thread() = default;
    Thread(const Thread&) = delete;
    Thread& operator=(const Thread&) = delete;

    /// @throws std::system_error  if the system refuses.
    void start(std::size_t stack_bytes, std::function<void()> main);
    /// Does nothing if it is not started.
    void join() noexcept;
    [[nodiscard]] bool started() const noexcept { return started_; }

private:
    std::function<void()> main_;
    pthread_t handle_{};
    bool started_ = false;
};

RWFLOW_API void name_this_thread(const std::string& name) noexcept;
/// -1 if the system does not say.
int current_cpu() noexcept;
/// Returns false if the system refuses.
RWFLOW_API bool bind_this_thread(std::span<const int> cpus) noexcept;
/// Moves the calling thread to `cpu`, if its affinity allows that, and leaves the affinity as it was.
void move_this_thread(int cpu) noexcept;
/// Empty if the system does not tell.
std::span<const std::byte> stack_of_this_thread() noexcept;
/// Whether more than half of the calling thread's stack is unused.
bool stack_is_mostly_free() noexcept;

/// Sleeps if `word` holds `expected`. May return early for no reason.
void futex_wait(const std::atomic<std::uint32_t>& word, std::uint32_t expected, Deadline deadline) noexcept;
/// Does not touch `word`, which may be gone by now: that costs some other sleeper an early return at worst.
void futex_wake(const std::atomic<std::uint32_t>* word) noexcept;

}  // namespace rwflow::detail::os
