// Where the workers go on this machine.
#pragma once

#include <rwflow/options.hpp>
#include <string>
#include <vector>

#include "engine/topology/machine.hpp"

namespace rwflow::detail {

struct WorkerPlace {
    int core = 0;  // hwloc's logical indexes of the worker's home; -1 where there is no such object.
    int l3 = 0;
    int numa = 0;
    int package = 0;
    int home_cpu = 0;       // OS index.
    std::vector<int> cpus;  // OS indexes that it is bound to, ascending.
};

struct Placement {
    std::vector<WorkerPlace> workers;  // Never empty.
    std::string warning;               // Set if the topology is broken, and the placement is a fallback.
    Pinning pinning = Pinning::none;
    bool starts_at_home = false;  // See Note [Automatic pinning].
    NumaDistances numa_distances;
};

/// Places `workers` workers (0: as many as are granted) on the machine that the process runs on.
/// Never fails for a broken topology, and leaves the caller's affinity alone.
Placement place_workers(int workers, Pinning pinning);
Placement place_workers(const Machine& machine, int workers, Pinning pinning);

/// The other workers, in the order in which `thief` looks for work: same L3, same NUMA node, then the
/// other nodes by distance. Thieves begin at different victims among those that are equally far.
std::vector<int> steal_order(const Placement& placement, int thief);

}  // namespace rwflow::detail
