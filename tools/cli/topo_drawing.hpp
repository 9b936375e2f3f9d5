// The picture that `rwflow topo` prints.
#pragma once

#include <string>
#include <vector>

#include "engine/device/placement.hpp"

namespace rwflow::cli {

/// The machine as a tree of packages, NUMA nodes and L3 caches, with a box for each core and its workers.
std::string draw_machine(const detail::Machine& machine, const detail::Placement& placement);

/// Ascending numbers as "0-3,8", the form that `taskset -c` takes.
std::string ranges(const std::vector<int>& numbers);

/// "1 core", "2 cores".
std::string counted(std::size_t count, const std::string& noun);

}  // namespace rwflow::cli
