// Stands for a device or a network: ends asynchronous operations on a thread of its own, newest first.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <rwflow/completion.hpp>
#include <thread>
#include <vector>

namespace rwflow::stress {

class Finisher {
public:
    using Work = std::function<void(Completion)>;

    void add(Work work, Completion done) {
        const std::lock_guard guard{mutex_};
        if (!thread_.joinable()) {
            thread_ = std::jthread{[this](const std::stop_token& stop) { serve(stop); }};
        }
        jobs_.emplace_back(std::move(work), std::move(done));
        changed_.notify_one();
    }

private:
    void serve(const std::stop_token& stop) {
        std::unique_lock lock{mutex_};
        while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
            auto [work, done] = std::move(jobs_.back());
            jobs_.pop_back();
            lock.unlock();
            work(std::move(done));
            lock.lock();
        }
    }

    std::mutex mutex_;
    std::condition_variable_any changed_;
    std::vector<std::pair<Work, Completion>> jobs_;
    std::jthread thread_;
};

}  // namespace rwflow::stress
