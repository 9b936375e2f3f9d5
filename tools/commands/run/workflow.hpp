// A workload as its source describes it: tasks that read and write files, in any order.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rwflow::workloads {

/// A position in a list of tasks, files, operations or variables.
using Index = std::uint32_t;

/// Its lists may name something twice.
struct Task {
    std::string id;
    double seconds = 0;
    std::vector<Index> parents{};
    std::vector<Index> inputs{};
    std::vector<Index> outputs{};
};

struct Workflow {
    std::vector<Task> tasks;
    std::vector<std::string> files;
    /// What is odd about the source, but does not stop a run.
    std::vector<std::string> warnings{};
};

}  // namespace rwflow::workloads
