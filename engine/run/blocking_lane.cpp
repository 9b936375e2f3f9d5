#include "engine/run/blocking_lane.hpp"

#include "engine/run/core.hpp"

namespace rwflow::detail {

BlockingLane::BlockingLane(Core& core, SpareThreads& spares, SpareThreads::Job serve)
    : core_{core}, spares_{spares}, serve_{std::move(serve)} {
    ready_.reserve(core.expected_backlog());
}

void BlockingLane::add_thread() {
    spares_.run(serve_);
    ++threads_;
}

bool BlockingLane::submit(Operation& operation) noexcept {
    const std::lock_guard guard{mutex_};
    try {
        if (threads_ < core_.options.blocking_threads) {
            add_thread();
        }
    } catch (const std::exception&) {
        if (threads_ == 0) {
            return false;
        }
    }
    ready_.push(operation, operation.priority);
    return true;
}

void BlockingLane::drain(Runner& runner) noexcept {
    std::unique_lock lock{mutex_};
    while (!ready_.empty() && threads_ <= core_.options.blocking_threads) {
        Operation& operation = ready_.take_fairly();
        lock.unlock();
        core_.running.run_and_submit(operation, runner, Executor::Source::released);
        lock.lock();
    }
    --threads_;
}

void BlockingLane::suspend() {
    const std::lock_guard guard{mutex_};
    if (!ready_.empty() && threads_ <= core_.options.blocking_threads) {
        add_thread();
    }
    --threads_;
}

void BlockingLane::resume() noexcept {
    const std::lock_guard guard{mutex_};
    ++threads_;
}

}  // namespace rwflow::detail
