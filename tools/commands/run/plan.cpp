#include "tools/commands/run/plan.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "tools/commands/run/serial_order.hpp"

namespace rwflow::workloads {
namespace {

/// The engine orders operations by their variables alone, so a declared edge that no file carries needs one.
void add_variables_for_parents(Plan& plan, const Graph& parents) {
    std::vector<std::optional<Index>> variable_of(plan.ops.size());
    for (Index op = 0; op < plan.ops.size(); ++op) {
        const std::vector<Index> through_files = plan.predecessors[op];
        for (const Index parent : parents[op]) {
            if (std::binary_search(through_files.begin(), through_files.end(), parent)) {
                continue;
            }
            if (!variable_of[parent]) {
                variable_of[parent] = static_cast<Index>(plan.variables.size());
                plan.variables.push_back("end of " + plan.ops[parent].name);
                plan.ops[parent].writes.push_back(*variable_of[parent]);
            }
            plan.ops[op].reads.push_back(*variable_of[parent]);
            plan.predecessors[op].push_back(parent);
        }
        sort_and_deduplicate(plan.ops[op].reads);
    }
}

}  // namespace

Graph dependencies(const std::vector<PlannedOp>& ops, std::size_t variable_count) {
    struct Users {
        std::optional<Index> writer;
        std::vector<Index> readers;
    };
    std::vector<Users> users(variable_count);
    Graph graph(ops.size());
    for (Index op = 0; op < ops.size(); ++op) {
        std::vector<Index>& before = graph[op];
        for (const Index variable : ops[op].reads) {
            Users& current = users[variable];
            before.push_back(current.writer.value_or(op));
            current.readers.push_back(op);
        }
        for (const Index variable : ops[op].writes) {
            Users& current = users[variable];
            before.push_back(current.writer.value_or(op));
            before.insert(before.end(), current.readers.begin(), current.readers.end());
            current.writer = op;
            current.readers.clear();
        }
        std::erase(before, op);
        sort_and_deduplicate(before);
    }
    return graph;
}

Plan make_plan(Workflow workflow) {
    for (Task& task : workflow.tasks) {
        sort_and_deduplicate(task.parents);
        sort_and_deduplicate(task.inputs);
        sort_and_deduplicate(task.outputs);
    }
    Plan plan;
    Graph parents;
    std::vector<Index> op_of_task(workflow.tasks.size());
    for (const Index index : serial_order(workflow)) {
        Task& task = workflow.tasks[index];
        op_of_task[index] = static_cast<Index>(plan.ops.size());
        for (Index& parent : task.parents) {
            parent = op_of_task[parent];
        }
        parents.push_back(std::move(task.parents));
        plan.seconds.push_back(task.seconds);
        plan.ops.push_back({std::move(task.id), index, std::move(task.inputs), std::move(task.outputs)});
    }
    plan.variables = std::move(workflow.files);
    plan.warnings = std::move(workflow.warnings);
    plan.predecessors = dependencies(plan.ops, plan.variables.size());
    add_variables_for_parents(plan, parents);
    return plan;
}

}  // namespace rwflow::workloads
