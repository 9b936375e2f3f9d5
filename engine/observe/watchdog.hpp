// A thread that logs what a wait is waiting for, once nothing of that has ended for `Options::watchdog`.
// It finds the waits in the graph, so they pay nothing for it, and it sees them on every executor.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "engine/extension.hpp"

namespace rwflow::detail {

class Watchdog {
public:
    explicit Watchdog(Core& core) noexcept : core_{core} {}
    Watchdog(const Watchdog&) = delete;
    Watchdog& operator=(const Watchdog&) = delete;
    ~Watchdog() { stop(); }

    /// Does nothing if it runs already.
    /// @throws std::system_error  if the thread cannot be started.
    void start();
    /// Any thread may call this, also its own, from the log's callback.
    void stop() noexcept;

private:
    struct Watched {
        std::uint64_t fingerprint = 0;
        Clock::time_point since;
        double patience = 1;  // In periods. It grows with each message.
    };

    void watch() noexcept;
    [[nodiscard]] bool anyone_waits() const;
    std::vector<std::string> look();

    Core& core_;
    std::map<std::uint64_t, Watched> watched_;  // By the step's `seq`.
    std::mutex join_mutex_;
    os::Thread thread_;

    std::mutex mutex_;  // Guards all below.
    std::condition_variable changed_;
    std::thread::id own_thread_;
    bool stopping_ = false;
};

}  // namespace rwflow::detail
