// The layout of a machine, as plain data. Only topology.cpp sees hwloc.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace rwflow::detail {

struct CpuCore {
    int l3 = -1;  // hwloc's logical indexes; -1 where there is no such object.
    int numa = -1;
    int package = -1;
    int slowness = 0;       // 0 for the fastest kind of core, 1 for the next, and so on.
    std::vector<int> cpus;  // OS indexes of its hardware threads. Never empty.
};

/// `[from][to]`, by logical index, in the firmware's units. Empty if the machine does not tell.
using NumaDistances = std::vector<std::vector<std::uint64_t>>;

struct Topology {
    std::string cpu_model;  // Empty if unknown.
    int packages = 0;
    int numa_nodes = 0;
    std::vector<std::uint64_t> l3_bytes;  // The size of each L3 cache.
    std::vector<CpuCore> cores;           // By logical index. A hardware thread that is in no core counts as one.
    NumaDistances numa_distances;
};

/// The OS indexes of every hardware thread, ascending.
std::vector<int> all_cpus(const Topology& topology);

/// Those of `cpus` that are next to a PCI device. Empty if that is none or all of them, or the system does not say.
/// `root` is put before the path, so that a test can supply its own /sys.
std::vector<int> cpus_near(std::string pci_address, const std::vector<int>& cpus, const std::string& root = {});

class TopologyError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The machine that the process runs on, also the CPUs outside its affinity mask. Binds no thread.
/// @throws TopologyError  if hwloc fails, or if its environment variables make it describe another machine.
Topology discover_topology();

/// @throws TopologyError  if hwloc cannot read the description. Neither falls back to this machine.
Topology topology_from_xml(const std::string& xml);
Topology topology_from_synthetic(const std::string& description);

}  // namespace rwflow::detail
