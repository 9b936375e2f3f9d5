#include "engine/device/machine.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/os/cpu_grant.hpp"
#include "engine/support/settings.hpp"

namespace rwflow::detail {
namespace {

void require_cpus(const Topology& topology, const std::vector<int>& granted) {
    const std::vector<int> known = all_cpus(topology);
    for (const int cpu : granted) {
        if (!std::binary_search(known.begin(), known.end(), cpu)) {
            throw TopologyError{"it lacks CPU " + std::to_string(cpu) + ", which the process may run on"};
        }
    }
}

Topology flat_topology(const std::vector<int>& cpus) {
    Topology topology;
    for (const int cpu : cpus) {
        topology.cores.push_back({.cpus = {cpu}});
    }
    return topology;
}

}  // namespace

Machine this_machine() {
    Machine machine;
    machine.granted_cpus = granted_cpus();
    machine.quota_cpus = cgroup_cpu_quota();
    try {
        machine.topology = discover_topology();
        require_cpus(machine.topology, machine.granted_cpus);
    } catch (const TopologyError& error) {
        machine.topology = flat_topology(machine.granted_cpus);
        machine.warning = std::string{"cannot use this machine's topology: "} + error.what() +
                          ". Each granted CPU counts as a core of its own, with no shared cache. Check the output of "
                          "lstopo and the HWLOC_* environment variables.";
    }
    return machine;
}

Machine whole_machine(Topology topology) {
    Machine machine;
    machine.granted_cpus = all_cpus(topology);
    machine.topology = std::move(topology);
    return machine;
}

int default_workers(const Machine& machine) {
    const auto cpus = static_cast<double>(machine.granted_cpus.size());
    return static_cast<int>(std::min({cpus, std::ceil(machine.quota_cpus.value_or(cpus)), double{max_workers}}));
}

}  // namespace rwflow::detail
