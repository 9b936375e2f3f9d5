// Reads WfFormat 1.5 and later 1.x, the JSON format of the WfCommons project.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include "tools/commands/run/workflow.hpp"

namespace rwflow::workloads {

/// Keeps every sum of recorded times finite.
inline constexpr double max_task_seconds = 1e12;

/// @throws std::invalid_argument  naming the task, if there is one, and the cause.
Workflow read_wfformat(const nlohmann::json& document);

}  // namespace rwflow::workloads
