// The lane for bodies that sleep. Its threads come from the spares, so they cost nothing until it is used.
#pragma once

#include <mutex>

#include "engine/run/executor.hpp"
#include "engine/run/threads.hpp"
#include "engine/run/work_queue.hpp"

namespace rwflow::detail {

class BlockingLane {
public:
    /// `serve` is run on a spare thread, and must call `drain`.
    BlockingLane(Core& core, SpareThreads& spares, SpareThreads::Job serve);

    /// Returns false, and keeps nothing, if the lane has no thread and cannot get one.
    bool submit(Operation& operation) noexcept;
    void drain(Runner& runner) noexcept;

    /// A body that waits for the engine does not count against the limit: it may wait for this lane.
    void suspend();
    void resume() noexcept;

private:
    void add_thread();

    Core& core_;
    SpareThreads& spares_;
    const SpareThreads::Job serve_;
    std::mutex mutex_;  // Guards all below.
    RankedOperations ready_;
    int threads_ = 0;  // In `drain` or on their way there, and not suspended.
};

}  // namespace rwflow::detail
