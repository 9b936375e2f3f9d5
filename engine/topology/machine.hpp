// A topology, and the part of it that the process may use.
#pragma once

#include <optional>
#include <rwflow/detail/fwd.hpp>
#include <string>
#include <vector>

#include "engine/topology/topology.hpp"

namespace rwflow::detail {

struct Machine {
    Topology topology;
    std::vector<int> granted_cpus;  // OS indexes, ascending. Never empty, and all are in `topology`.
    std::optional<double> quota_cpus;
    std::string warning;  // Set if `topology` is a fallback, with one core for each granted CPU and nothing else.
};

/// The machine that the calling thread runs on. Falls back, rather than failing, if its topology is broken.
RWFLOW_API Machine this_machine();

/// A described machine: all of it is granted.
Machine whole_machine(Topology topology);

/// One worker for each granted CPU, but no more than the quota, rounded up, or than an engine can have.
int default_workers(const Machine& machine);

}  // namespace rwflow::detail
