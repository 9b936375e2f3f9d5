#include "engine/topology/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>
#include <string_view>
#include <utility>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/settings.hpp"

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

// Discovery takes milliseconds, so the last result is kept. A thread takes it out to look at it: there is no lock for
// a fork to leave held.
struct Discovered {
    std::vector<int> granted_cpus;
    Topology topology;
};
constinit std::atomic<Discovered*> last_discovered{nullptr};

[[gnu::destructor]] void forget_topology() noexcept { delete last_discovered.exchange(nullptr); }

Topology topology_for(const std::vector<int>& granted) {
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        if (std::string_view{*entry}.starts_with("HWLOC_")) {
            return discover_topology();
        }
    }
    std::unique_ptr<Discovered> known{last_discovered.exchange(nullptr)};
    if (known == nullptr || known->granted_cpus != granted) {
        known = std::make_unique<Discovered>(Discovered{granted, discover_topology()});
    }
    Topology topology = known->topology;
    delete last_discovered.exchange(known.release());
    return topology;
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
        machine.topology = topology_for(machine.granted_cpus);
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
