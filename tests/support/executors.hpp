// What the tests of the engine share.
#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <mutex>
#include <optional>
#include <rwflow/rwflow.hpp>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/catch.hpp"

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

namespace rwflow::test {

inline std::vector<Options> every_executor() {
    return {Options{.workers = 1}, Options{.workers = 4}, Options{.schedule = Schedule::serial},
            Options{.schedule = Schedule::seeded, .seed = 1}, Options{.schedule = Schedule::seeded, .seed = 2}};
}

/// Runs the rest of the test once for each executor, with `options` set.
#define ON_EVERY_EXECUTOR(options)                                                                             \
    Options options = GENERATE(from_range(rwflow::test::every_executor()));                                    \
    INFO("schedule " << static_cast<int>((options).schedule) << ", workers " << (options).workers << ", seed " \
                     << (options).seed)

inline void nothing() {}

inline auto throws(const char* message) {
    return [message] { throw std::runtime_error{message}; };
}

/// An operation that ends when the test says so, on every executor, and holds no thread meanwhile.
class Gate {
public:
    Gate(Engine& engine, detail::AccessList accesses, const PushOptions& options = {}) {
        engine.push_async(
            [state = state_](Completion done) {
                const std::lock_guard guard{state->mutex};
                if (state->open) {
                    done.finish();
                } else {
                    state->done = std::move(done);
                }
            },
            accesses, options);
    }
    Gate(const Gate&) = delete;
    Gate& operator=(const Gate&) = delete;
    ~Gate() { open(); }

    void open() {
        std::unique_lock lock{state_->mutex};
        state_->open = true;
        Completion done = std::move(state_->done);
        lock.unlock();
        done.finish();
    }

private:
    struct State {
        std::mutex mutex;
        bool open = false;
        Completion done;
    };
    std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// Calls a function when the closure that holds it is destroyed.
template <class Function>
auto on_destruction(Function function) {
    return std::shared_ptr<void>{nullptr, [function](void*) mutable { function(); }};
}

template <class Error = OpError, class Call>
std::optional<Error> caught(Call&& call) {
    try {
        call();
    } catch (const Error& error) {
        return error;
    }
    return std::nullopt;
}

/// The message of the `Error` that `call` throws; empty if it throws none.
template <class Error = OpError, class Call>
std::string message_of(Call&& call) {
    const auto error = caught<Error>(call);
    return error ? error->what() : "";
}

template <class Cause, class Call>
bool fails_with(Call&& call) {
    const auto error = caught(call);
    return error && caught<Cause>([&] { std::rethrow_exception(error->cause()); });
}

template <class Condition>
void spin_until(Condition&& condition) {
    while (!condition()) {
        std::this_thread::yield();
    }
}

/// For tests that fork: AddressSanitizer leaves its own locks held in the child of a thread that is just starting.
class StartedThreads {
public:
    explicit StartedThreads(Options& options) : expected_{std::max(options.workers, 1)} {
        options.on_worker_start = [this](int) { ++started_; };
    }
    void wait() const {
        spin_until([this] { return started_ >= expected_; });
    }

private:
    int expected_;
    std::atomic<int> started_{0};
};

/// Counts how many threads are inside `visit` at once.
struct Crowd {
    std::atomic<int> inside{0};
    std::atomic<int> most{0};

    void visit() {
        const int now = ++inside;
        for (int seen = most; now > seen && !most.compare_exchange_weak(seen, now);) {
        }
        std::this_thread::yield();
        --inside;
    }
};

/// Collects an engine's log.
class LogBook {
public:
    explicit LogBook(Options& options) {
        options.log = [this](LogLevel, std::string_view message) {
            const std::lock_guard guard{mutex_};
            text_.append(message).append("\n");
        };
    }
    std::string text() {
        const std::lock_guard guard{mutex_};
        return text_;
    }

private:
    std::mutex mutex_;
    std::string text_;
};

}  // namespace rwflow::test
