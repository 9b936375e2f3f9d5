// Algorithms on directed graphs. None recurses, so a chain may be as long as memory allows.
#pragma once

#include <vector>

#include "tools/commands/run/workflow.hpp"

namespace rwflow::workloads {

/// For each vertex, those that must come before it.
using Graph = std::vector<std::vector<Index>>;

void sort_and_deduplicate(std::vector<Index>& indexes);

/// For each vertex, those that must come after it.
Graph reversed(const Graph& graph);

/// The vertices in an order that keeps every edge, lowest first where there is a choice.
/// It leaves out those on a cycle, and those after one.
std::vector<Index> topological_order(const Graph& graph);

/// A cycle in which each vertex must come after the next, and the last after the first.
/// `order` is the graph's topological order, and has left some vertex out.
std::vector<Index> find_cycle(const Graph& graph, const std::vector<Index>& order);

/// For each vertex, a vertex that stands for its strongly connected component.
std::vector<Index> components(const Graph& graph);

}  // namespace rwflow::workloads
