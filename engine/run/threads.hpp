// The engine's threads: how each begins and ends, and the spare ones that start when they are needed.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "engine/base/thread.hpp"

namespace rwflow::detail {

class Core;

/// Names and binds the calling thread, and calls `main` between the user's start and stop hooks.
void run_engine_thread(const Core& core, int index, std::span<const int> cpus,
                       const std::function<void()>& main) noexcept;

/// For substitutes, the blocking lane and GPUs. A thread that has finished its job is kept for a while, for the next.
class SpareThreads {
public:
    using Job = std::function<void(int index)>;

    explicit SpareThreads(const Core& core) : core_{core} {}

    /// Starts `job` on a thread of its own.
    /// @throws std::system_error  if there is none to be had.
    void run(Job job);
    /// Waits for the jobs. None may start after the last has ended.
    void join() noexcept;

private:
    struct Spare {
        int index = 0;
        os::Thread thread;
        Job job;
        std::condition_variable wake;
    };
    void serve(Spare& self) noexcept;

    const Core& core_;
    std::mutex mutex_;  // Guards all below, and each `job`.
    std::deque<Spare> all_;
    std::vector<Spare*> waiting_;
    std::vector<Spare*> exited_;
    bool stopping_ = false;
};

}  // namespace rwflow::detail
