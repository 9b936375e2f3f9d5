// What a graph of timed operations allows at best. In these graphs, predecessors have lower indexes.
#pragma once

#include <cstddef>
#include <vector>

#include "tools/commands/run/graph.hpp"

namespace rwflow::workloads {

struct Analysis {
    std::size_t edges = 0;
    double work_seconds = 0;
    double critical_path_seconds = 0;
    /// The operations by the longest path from their start to the end, longest first. It keeps every edge.
    std::vector<Index> ranking;
};

Analysis analyse(const Graph& graph, const std::vector<double>& seconds);

/// No schedule is shorter than this.
double lower_bound_seconds(const Analysis& analysis, int workers);

/// The makespan if a free worker always takes the ready operation that ranks first, at no cost.
double simulate_seconds(const Graph& graph, const std::vector<double>& seconds, const std::vector<Index>& ranking,
                        int workers);

}  // namespace rwflow::workloads
