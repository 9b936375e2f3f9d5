#include "tools/commands/run/serial_order.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>

#include "engine/base/text.hpp"
#include "tools/commands/run/graph.hpp"

namespace rwflow::workloads {
namespace {

using detail::quote;

/// For each file, the first listed task that writes it without reading it.
using Producers = std::vector<std::optional<Index>>;

bool has(const std::vector<Index>& sorted, Index index) {
    return std::binary_search(sorted.begin(), sorted.end(), index);
}

Producers find_producers(const Workflow& workflow) {
    Producers producers(workflow.files.size());
    for (Index index = 0; index < workflow.tasks.size(); ++index) {
        const Task& task = workflow.tasks[index];
        for (const Index file : task.outputs) {
            if (!producers[file] && !has(task.inputs, file)) {
                producers[file] = index;
            }
        }
    }
    return producers;
}

Graph parents_and_producers(const Workflow& workflow, const Producers& producers) {
    Graph graph;
    graph.reserve(workflow.tasks.size());
    for (const Task& task : workflow.tasks) {
        std::vector<Index>& before = graph.emplace_back(task.parents);
        for (const Index file : task.inputs) {
            if (producers[file]) {
                before.push_back(*producers[file]);
            }
        }
        sort_and_deduplicate(before);
    }
    return graph;
}

// A task may read a file that its own descendant later replaces. That is no cycle: the task reads what
// was there before. So in each knot of the graph that holds a declared edge, only declared edges stay.
void let_parents_decide(Workflow& workflow, Graph& graph) {
    const std::vector<Index> component = components(graph);
    std::vector<bool> has_declared_edge(graph.size());
    for (Index task = 0; task < graph.size(); ++task) {
        for (const Index parent : workflow.tasks[task].parents) {
            if (component[parent] == component[task]) {
                has_declared_edge[component[task]] = true;
            }
        }
    }
    std::optional<Index> example;
    for (Index task = 0; task < graph.size(); ++task) {
        const auto yields = [&](Index other) {
            return component[other] == component[task] && !has(workflow.tasks[task].parents, other);
        };
        if (has_declared_edge[component[task]] && std::erase_if(graph[task], yields) > 0 && !example) {
            example = task;
        }
    }
    if (example) {
        workflow.warnings.push_back(
            fmt::format("files and parents ask for opposite orders, as at task {}: the parents decide",
                        quote(workflow.tasks[*example].id)));
    }
}

std::string describe_cycle(const Workflow& workflow, const Producers& producers, const std::vector<Index>& cycle) {
    constexpr std::size_t max_steps_shown = 8;
    std::string text = fmt::format("its dependencies form a cycle: task {}", quote(workflow.tasks[cycle.front()].id));
    for (std::size_t step = 0; step < std::min(cycle.size(), max_steps_shown); ++step) {
        const Task& task = workflow.tasks[cycle[step]];
        const Index next = cycle[(step + 1) % cycle.size()];
        text += step > 0 ? ", which" : "";
        if (has(task.parents, next)) {
            text += " has the parent ";
        } else {
            const auto comes_from_next = [&](Index file) { return producers[file] == next; };
            const Index file = *std::find_if(task.inputs.begin(), task.inputs.end(), comes_from_next);
            text += fmt::format(" reads {} from ", quote(workflow.files[file]));
        }
        text += quote(workflow.tasks[next].id);
    }
    return cycle.size() > max_steps_shown ? fmt::format("{}, and so on through {} tasks", text, cycle.size()) : text;
}

}  // namespace

std::vector<Index> serial_order(Workflow& workflow) {
    const Producers producers = find_producers(workflow);
    Graph graph = parents_and_producers(workflow, producers);
    std::vector<Index> order = topological_order(graph);
    if (order.size() < graph.size()) {
        let_parents_decide(workflow, graph);
        order = topological_order(graph);
    }
    if (order.size() < graph.size()) {
        throw std::invalid_argument{describe_cycle(workflow, producers, find_cycle(graph, order))};
    }
    return order;
}

}  // namespace rwflow::workloads
