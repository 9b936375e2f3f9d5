// A workload turned into operations on variables.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tools/commands/run/graph.hpp"
#include "tools/commands/run/workflow.hpp"

namespace rwflow::workloads {

struct PlannedOp {
    std::string name;
    Index task = 0;  ///< Its position among the workflow's tasks, or the trace's calls.
    /// Variables, in ascending order. One in both lists is changed in place.
    std::vector<Index> reads{};
    std::vector<Index> writes{};

    [[nodiscard]] bool reads_from(Index variable) const noexcept {
        return std::binary_search(reads.begin(), reads.end(), variable);
    }
    [[nodiscard]] bool writes_to(Index variable) const noexcept {
        return std::binary_search(writes.begin(), writes.end(), variable);
    }
};

struct Plan {
    /// In the order of serial execution. The next two lists have one entry for each.
    std::vector<PlannedOp> ops;
    std::vector<double> seconds;
    /// The earlier operations that each one waits for, by its accesses.
    Graph predecessors;
    /// A trace's storages. Or a workflow's files, then one variable for each parent that some child does not
    /// depend on through a file.
    std::vector<std::string> variables;
    /// For a trace, whose variables are buffers: the size of each. One whose first user reads it is an input.
    std::vector<std::uint64_t> sizes_bytes;
    std::vector<std::string> warnings;
};

/// Rule 1, worked out without the engine: a reader waits for the last writer, and a writer for the readers too.
Graph dependencies(const std::vector<PlannedOp>& ops, std::size_t variable_count);

/// @throws std::invalid_argument  for a cycle.
Plan make_plan(Workflow workflow);

}  // namespace rwflow::workloads
