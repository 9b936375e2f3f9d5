// Reads the value of `rwflow topo --topology`.
#pragma once

#include <string>

#include "engine/topology/topology.hpp"

namespace rwflow::cli {

/// `source` is an hwloc XML file, "-" for stdin, or an hwloc synthetic string.
/// @throws std::invalid_argument  if it is missing, malformed or past a limit (docs/reference/placement.md).
detail::Topology read_described_topology(const std::string& source);

}  // namespace rwflow::cli
