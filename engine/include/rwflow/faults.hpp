// Faults that the engine injects on purpose, so that a program's error paths can be tested (docs/reference/stress.md).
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

    /// The number of the write to a disk that finds it full, from 1 on; 0 for none. Each storage counts for itself,
    /// over its spill file and the files of its buffers. The seed and `only` play no part.
    std::uint64_t disk_full = 0;
    /// The number of the write that fails with an I/O error.
    std::uint64_t write_error = 0;
    /// The number of the read that fails with an I/O error.
    std::uint64_t read_error = 0;
    /// The number of the read that finds its file too short.
    std::uint64_t short_read = 0;
    /// How many reads or writes in a row fail, from each of those four numbers on. 1 or more.
    std::uint64_t disk_failures = 1;
};

/// The cause of an `OpError` whose operation was hit by `Faults::throws`.
class RWFLOW_API InjectedFault : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

}  // namespace rwflow
