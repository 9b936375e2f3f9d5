// What the rules say that a program does, worked out one step after another, without an engine.
#pragma once

#include <optional>

#include "tools/commands/stress/observation.hpp"
#include "tools/commands/stress/program.hpp"

namespace rwflow::stress {

/// How much of each kind the programs have held. A run in which few bodies ran would prove little.
struct Coverage {
    std::uint64_t ran = 0;
    std::uint64_t skipped = 0;
    std::uint64_t failed = 0;
    std::uint64_t cancelled = 0;
    std::uint64_t injected = 0;
    std::uint64_t nested = 0;
    std::uint64_t asynchronous = 0;
    std::uint64_t on_buffers = 0;
    std::uint64_t on_devices = 0;
    std::uint64_t on_boxes = 0;
    std::uint64_t on_aliases = 0;  // Through a wrap that overlaps another.
    std::uint64_t on_grids = 0;
    std::uint64_t on_objects = 0;
    std::uint64_t coroutines = 0;
    std::uint64_t forks = 0;
    std::uint64_t reductions = 0;
    std::uint64_t launches = 0;
    std::uint64_t racing = 0;
    std::uint64_t spilling = 0;  // Bodies on buffers, in programs that spill.
    std::uint64_t on_files = 0;
    std::uint64_t disk_transfers = 0;
    std::uint64_t disk_faults = 0;  // Runs in which one was injected.
    std::uint64_t failed_by_disk = 0;
    std::uint64_t waits = 0;
};

struct Mismatch {
    std::size_t at = 0;  // The index of the step; one past the last for the closing `wait_all`.
    Observation seen = nothing_seen;
    Observation expected = nothing_seen;
    bool out_of_order = false;  // Instead: its push did not take effect after its pusher's earlier ones, or never.
};

/// The first step that differs. A racing program is taken in the order in which its pushes took effect.
/// Each injected fault of the disk may fail one operation on buffers, before its body. Adds to `coverage`.
std::optional<Mismatch> compare_with_model(const Program& program, const Record& record, Coverage& coverage);

}  // namespace rwflow::stress
