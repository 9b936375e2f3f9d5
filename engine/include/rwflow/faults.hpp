// Faults that the engine injects on purpose, so that a program's error paths can be tested (docs/stress.md).
//
//     rwflow::Engine engine{rwflow::Options{.faults = {.seed = 7, .throws = 0.01, .delays = 0.1}}};
#pragma once

#include <chrono>
#include <cstdint>
#include <rwflow/detail/fwd.hpp>
#include <stdexcept>
#include <string>

namespace rwflow {

/// Each rate is the chance, from 0 to 1, that an operation is hit. The seed and an operation's place in the program
/// decide; the workers and the schedule do not. Fields are only ever appended.
struct Faults {
    std::uint64_t seed = 0;
    /// An `overwrite` of a buffer fails with `OutOfMemory`, or for `produce`, the first `allocate` throws it.
    double allocations = 0;
    /// The operation fails with `InjectedFault`, and its body does not run.
    double throws = 0;
    /// The thread sleeps for up to `max_delay` before the body.
    double delays = 0;
    /// `Completion::finish` acts as if the `Completion` had been dropped: the operation fails with `Abandoned`.
    double drops = 0;
    /// At most 10 s.
    std::chrono::microseconds max_delay{1000};
    /// Only operations whose name contains this are hit.
    std::string only{};
};

/// The cause of an `OpError` whose operation was hit by `Faults::throws`.
class RWFLOW_API InjectedFault : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

}  // namespace rwflow
