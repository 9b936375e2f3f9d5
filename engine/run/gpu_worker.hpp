// The thread that issues one GPU's operations, and polls for their end.
#pragma once

#include <mutex>

#include "engine/run/executor.hpp"
#include "engine/run/threads.hpp"
#include "engine/run/work_queue.hpp"

namespace rwflow::detail {

class GpuWorker {
public:
    /// `job` is run on a spare thread, and must call `serve`.
    GpuWorker(Core& core, Gpu& gpu, SpareThreads& spares, SpareThreads::Job job);

    /// @throws std::system_error  if there is no thread to be had.
    void start() { spares_.run(job_); }
    /// Lets the thread go once no copy is in flight. No operation is pending.
    void stop() noexcept;

    void submit(Operation& operation) noexcept;
    void serve(Runner& runner) noexcept;

    /// While a body waits for the engine, another thread serves the GPU.
    void suspend();
    void resume() noexcept;

private:
    Operation* take() noexcept;
    bool leave_if_surplus() noexcept;
    void work(Runner& runner) noexcept;

    Core& core_;
    Gpu& gpu_;
    SpareThreads& spares_;
    const SpareThreads::Job job_;
    const std::vector<int> near_cpus_;  // Empty: it is not bound.
    std::atomic<bool> stopping_{false};

    std::mutex threads_mutex_;     // Held to change `threads_`.
    std::atomic<int> threads_{1};  // In `serve` or on their way there, and not suspended.

    alignas(cache_line_bytes) SpinLock lock_;
    RankedOperations ready_;
};

}  // namespace rwflow::detail
