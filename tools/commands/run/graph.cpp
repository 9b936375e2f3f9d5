#include "tools/commands/run/graph.hpp"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

namespace rwflow::workloads {
namespace {

/// Searches depth first from `root`, and appends each vertex not yet `seen` to `finished` after its neighbours.
void search(const Graph& graph, Index root, std::vector<bool>& seen, std::vector<Index>& finished) {
    if (seen[root]) {
        return;
    }
    seen[root] = true;
    std::vector<std::pair<Index, std::size_t>> path{{root, 0}};
    while (!path.empty()) {
        auto& [vertex, edges_followed] = path.back();
        if (edges_followed == graph[vertex].size()) {
            finished.push_back(vertex);
            path.pop_back();
        } else if (const Index next = graph[vertex][edges_followed++]; !seen[next]) {
            seen[next] = true;
            path.emplace_back(next, 0);
        }
    }
}

}  // namespace

void sort_and_deduplicate(std::vector<Index>& indexes) {
    std::sort(indexes.begin(), indexes.end());
    indexes.erase(std::unique(indexes.begin(), indexes.end()), indexes.end());
}

Graph reversed(const Graph& graph) {
    Graph result(graph.size());
    for (Index vertex = 0; vertex < graph.size(); ++vertex) {
        for (const Index other : graph[vertex]) {
            result[other].push_back(vertex);
        }
    }
    return result;
}

std::vector<Index> topological_order(const Graph& graph) {
    const Graph successors = reversed(graph);
    std::vector<std::size_t> unmet(graph.size());
    std::priority_queue<Index, std::vector<Index>, std::greater<>> ready;
    for (Index vertex = 0; vertex < graph.size(); ++vertex) {
        unmet[vertex] = graph[vertex].size();
        if (unmet[vertex] == 0) {
            ready.push(vertex);
        }
    }
    std::vector<Index> order;
    order.reserve(graph.size());
    while (!ready.empty()) {
        order.push_back(ready.top());
        ready.pop();
        for (const Index successor : successors[order.back()]) {
            if (--unmet[successor] == 0) {
                ready.push(successor);
            }
        }
    }
    return order;
}

std::vector<Index> find_cycle(const Graph& graph, const std::vector<Index>& order) {
    std::vector<bool> left_out(graph.size(), true);
    for (const Index vertex : order) {
        left_out[vertex] = false;
    }
    // Whatever is left out has a predecessor that is left out, so this walk must meet itself.
    std::vector<bool> walked(graph.size());
    std::vector<Index> walk;
    auto vertex = static_cast<Index>(std::find(left_out.begin(), left_out.end(), true) - left_out.begin());
    while (!walked[vertex]) {
        walked[vertex] = true;
        walk.push_back(vertex);
        const std::vector<Index>& before = graph[vertex];
        vertex = *std::find_if(before.begin(), before.end(), [&](Index other) -> bool { return left_out[other]; });
    }
    walk.erase(walk.begin(), std::find(walk.begin(), walk.end(), vertex));
    return walk;
}

// Kosaraju's algorithm.
std::vector<Index> components(const Graph& graph) {
    std::vector<bool> seen(graph.size());
    std::vector<Index> finished;
    for (Index root = 0; root < graph.size(); ++root) {
        search(graph, root, seen, finished);
    }
    std::reverse(finished.begin(), finished.end());

    const Graph successors = reversed(graph);
    seen.assign(graph.size(), false);
    std::vector<Index> component(graph.size());
    std::vector<Index> members;
    for (const Index root : finished) {
        members.clear();
        search(successors, root, seen, members);
        for (const Index member : members) {
            component[member] = root;
        }
    }
    return component;
}

}  // namespace rwflow::workloads
