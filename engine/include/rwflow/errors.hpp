// What waits throw.
//
//     try {
//         engine.wait(loss);
//     } catch (const rwflow::OpError& error) {
//         std::cerr << error.what();               // which operation failed, where, and the path to `loss`
//         std::rethrow_exception(error.cause());   // what its body threw
//     }
#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <rwflow/detail/fwd.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace rwflow {

/// A place in the source of the program that pushes.
struct SourceLocation {
    const char* file = nullptr;
    int line = 0;
};

namespace detail {
struct Cause;
}

/// An operation failed, and the wait depended on it (rules 7 and 9).
class RWFLOW_API OpError : public std::runtime_error {
public:
    /// The original exception. If that came out of waits inside bodies, this is the `OpError` of the innermost wait.
    [[nodiscard]] std::exception_ptr cause() const noexcept;
    /// The name of the operation that failed; empty if it has none. Valid as long as this error.
    [[nodiscard]] std::string_view operation() const noexcept;
    /// Where that operation was pushed. Valid as long as this error.
    [[nodiscard]] SourceLocation location() const noexcept;
    /// How many more failures `wait_all` or `Group::wait` reports with this one.
    [[nodiscard]] std::size_t others() const noexcept { return others_; }

private:
    friend struct detail::Internals;
    OpError(const std::string& message, std::shared_ptr<const detail::Cause> cause, std::size_t others);

    std::shared_ptr<const detail::Cause> cause_;
    std::size_t others_;
};

/// A wait inside an operation could never succeed (rule 12). The message names the cycle.
class RWFLOW_API Deadlock : public std::logic_error {
public:
    using std::logic_error::logic_error;
};

/// The cause of an `OpError` whose operation was skipped because its group was cancelled (rule 10).
class RWFLOW_API Cancelled : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The cause of an `OpError` whose operation could not finish: its `Completion` was dropped, the
/// engine was shut down, or the process forked while it was pending.
class RWFLOW_API Abandoned : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

}  // namespace rwflow
