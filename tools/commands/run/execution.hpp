// Runs a plan on an engine, and compares the outcome with serial execution.
#pragma once

#include <functional>
#include <rwflow/engine.hpp>
#include <rwflow/storage.hpp>
#include <string>
#include <vector>

#include "tools/cli/progress.hpp"
#include "tools/commands/run/plan.hpp"

namespace rwflow::workloads {

struct Execution {
    /// From the first push until the last operation has ended.
    double makespan_seconds = 0;
    /// Wall time inside bodies, for each operation and for each worker.
    std::vector<double> op_seconds;
    std::vector<double> busy_seconds;
    /// The first difference from serial execution. Empty if there is none.
    std::string mismatch;
    /// The part of all busy time that went into the memory of buffers, page faults included.
    double touching_seconds = 0;
};

/// Engine options that let the whole plan be pending at once, so that its priorities are all known.
Options options_for(const Plan& plan, Options options);

/// Calls `push_all`, and waits for what that has pushed, also if it throws. Meanwhile it calls `show` when it is due.
void push_and_wait(Engine& engine, const std::function<void()>& push_all, const cli::Progress& progress,
                   const std::function<void()>& show);

/// Pushes the operations in the order of `ranking`, with falling priority, and waits for them.
/// Each body reads the checksums of its inputs, calls `work` with its index, and then writes its outputs'.
Execution execute(Engine& engine, const Plan& plan, const std::vector<Index>& ranking,
                  const std::function<void(Index op)>& work, const ResourceList& resources = {});

/// The same on buffers, for a plan with sizes. It pushes in serial order, which is the one that a budget is sure
/// to admit, and `ranking`, which may be empty, gives only the priorities. An input is filled by an operation of its
/// own just before its first reader, and a buffer is dropped once its last user is pushed.
Execution execute(Engine& engine, Storage& storage, const Plan& plan, const std::vector<Index>& ranking,
                  const std::function<void(Index op)>& work);

/// `inputs` are the tiles that the operation only reads, in the order of the plan's.
using TileWork = std::function<void(Index op, const std::vector<View<const double>>& inputs, View<double> target)>;

/// The same on tiles that have been written, for a plan without sizes whose operations each change one of them. It
/// pushes in serial order, with no priorities.
Execution execute_on_tiles(Engine& engine, Storage& storage, const Plan& plan, const std::vector<Buffer<double>>& tiles,
                           const TileWork& work, const ResourceList& resources);

}  // namespace rwflow::workloads
