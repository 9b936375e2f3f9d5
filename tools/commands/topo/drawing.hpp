// The picture that `rwflow topo` prints.
#pragma once

#include <string>

#include "engine/topology/placement.hpp"
#include "tools/cli/wording.hpp"

namespace rwflow::cli {

/// The machine as a tree of packages, NUMA nodes and L3 caches, with a box for each core and its workers.
std::string draw_machine(const detail::Machine& machine, const detail::Placement& placement);

}  // namespace rwflow::cli
