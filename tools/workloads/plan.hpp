// A workflow turned into operations on variables.
#pragma once

#include <string>
#include <vector>

#include "tools/workloads/graph.hpp"
#include "tools/workloads/workflow.hpp"

namespace rwflow::workloads {

struct PlannedOp {
    std::string name;
    Index task = 0;  ///< Its position in the workflow.
    /// Variables, in ascending order. One in both lists is changed in place.
    std::vector<Index> reads{};
    std::vector<Index> writes{};
};

struct Plan {
    /// In the order of serial execution. The next two lists have one entry for each.
    std::vector<PlannedOp> ops;
    std::vector<double> seconds;
    /// The earlier operations that each one waits for, by its accesses.
    Graph predecessors;
    /// The files, then one variable for each parent that some child does not depend on through a file.
    std::vector<std::string> variables;
    std::vector<std::string> warnings;
};

/// @throws std::invalid_argument  for a cycle.
Plan make_plan(Workflow workflow);

}  // namespace rwflow::workloads
