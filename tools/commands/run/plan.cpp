#include "tools/commands/run/plan.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/graph/precedence.hpp"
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
    std::vector<detail::Runs<Index>> users(variable_count);
    Graph graph(ops.size());
    for (Index op = 0; op < ops.size(); ++op) {
        std::vector<Index>& before = graph[op];
        const auto follow = [&](std::span<const Index> earlier) {
            before.insert(before.end(), earlier.begin(), earlier.end());
        };
        const auto add = [&](const std::vector<Index>& variables, AccessMode mode) {
            for (const Index variable : variables) {
                if (users[variable].follows_readers(mode)) {
                    users[variable].previous.visit(follow);
                }
                users[variable].before(mode).visit(follow);
                users[variable].add(op, mode);
            }
        };
        add(ops[op].reads, AccessMode::read);
        add(ops[op].writes, AccessMode::write);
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
