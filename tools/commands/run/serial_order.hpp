// Decides the order in which a workflow's tasks would run one at a time.
#pragma once

#include <vector>

#include "tools/commands/run/workflow.hpp"

namespace rwflow::workloads {

/// Every task once: after its parents, after the producers of its inputs, and otherwise as listed.
/// The tasks' lists must be sorted. May add to the workflow's warnings.
///
/// @throws std::invalid_argument  for a cycle, which it spells out.
std::vector<Index> serial_order(Workflow& workflow);

}  // namespace rwflow::workloads
