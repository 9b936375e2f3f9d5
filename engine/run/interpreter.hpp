// For bindings whose calling thread holds an interpreter's lock, and must stay open to its signals.
#pragma once

#include <chrono>

namespace rwflow::detail {

/// A binding makes it `current` for the length of one call. The engine uses it outside operations and its own locks.
class Interpreter {
public:
    static inline constinit thread_local Interpreter* current = nullptr;
    /// The longest that a thread sleeps between two calls of `before_sleep`, on the threaded executor.
    static constexpr std::chrono::milliseconds period{20};

    virtual ~Interpreter() = default;
    /// The thread is about to run bodies, or to wait for a thread that does.
    virtual void unlock() noexcept = 0;
    /// As `unlock`. What it throws ends the wait, or the push, which then has had no effect.
    virtual void before_sleep() = 0;
};

}  // namespace rwflow::detail
