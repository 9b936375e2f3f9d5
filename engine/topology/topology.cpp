#include "engine/topology/topology.hpp"

#include <hwloc.h>
#include <hwloc/linux.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <memory>

namespace rwflow::detail {
namespace {

using Handle = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

// hwloc's default filters already leave out I/O devices, whose discovery is the slow part.
Handle start_hwloc() {
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) {
        throw TopologyError{"hwloc cannot start"};
    }
    return Handle{topology, hwloc_topology_destroy};
}

std::vector<hwloc_obj_t> objects_of(hwloc_topology_t topology, hwloc_obj_type_t type) {
    std::vector<hwloc_obj_t> objects;
    for (hwloc_obj_t object = nullptr; (object = hwloc_get_next_obj_by_type(topology, type, object)) != nullptr;) {
        objects.push_back(object);
    }
    return objects;
}

int index_of(const hwloc_obj* object) { return object != nullptr ? static_cast<int>(object->logical_index) : -1; }

// NUMA nodes hang beside the tree. Where one object has several (DRAM and HBM), the first is the ordinary one.
hwloc_obj_t nearest_numa_node(hwloc_obj_t object) {
    while (object != nullptr && object->memory_arity == 0) {
        object = object->parent;
    }
    while (object != nullptr && object->type != HWLOC_OBJ_NUMANODE) {
        object = object->memory_first_child;
    }
    return object;
}

// hwloc's efficiencies count up from 0, the slowest kind; they are -1 if it cannot rank the kinds.
int slowness_of(hwloc_topology_t topology, const hwloc_obj* thread) {
    const int kind = hwloc_cpukinds_get_by_cpuset(topology, thread->cpuset, 0);
    int efficiency = -1;
    if (kind >= 0) {
        hwloc_cpukinds_get_info(topology, static_cast<unsigned>(kind), nullptr, &efficiency, nullptr, nullptr, 0);
    }
    return efficiency < 0 ? 0 : hwloc_cpukinds_get_nr(topology, 0) - 1 - efficiency;
}

std::vector<CpuCore> read_cores(hwloc_topology_t topology) {
    std::vector<CpuCore> cores;
    hwloc_obj_t previous = nullptr;
    for (hwloc_obj_t thread : objects_of(topology, HWLOC_OBJ_PU)) {
        if (thread->os_index > INT_MAX) {
            throw TopologyError{"a hardware thread has no OS index"};
        }
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, thread);
        if (core == nullptr || core != previous) {
            cores.push_back({.l3 = index_of(hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_L3CACHE, thread)),
                             .numa = index_of(nearest_numa_node(thread)),
                             .package = index_of(hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, thread)),
                             .slowness = slowness_of(topology, thread),
                             .cpus = {}});
        }
        cores.back().cpus.push_back(static_cast<int>(thread->os_index));
        previous = core;
    }
    if (cores.empty()) {
        throw TopologyError{"it has no hardware threads"};
    }
    return cores;
}

NumaDistances read_numa_distances(hwloc_topology_t topology, std::size_t nodes) {
    unsigned count = 1;
    hwloc_distances_s* matrix = nullptr;
    if (hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &count, &matrix, HWLOC_DISTANCES_KIND_MEANS_LATENCY,
                                    0) != 0 ||
        count == 0) {
        return {};
    }
    const auto release = [topology](hwloc_distances_s* held) { hwloc_distances_release(topology, held); };
    const std::unique_ptr<hwloc_distances_s, decltype(release)> owner{matrix, release};
    if (matrix->nbobjs != nodes) {
        return {};
    }
    NumaDistances distances(nodes, std::vector<std::uint64_t>(nodes));
    for (std::size_t from = 0; from < nodes; ++from) {
        for (std::size_t to = 0; to < nodes; ++to) {
            distances[matrix->objs[from]->logical_index][matrix->objs[to]->logical_index] =
                matrix->values[from * nodes + to];
        }
    }
    return distances;
}

Topology read_topology(hwloc_topology_t topology) {
    Topology result;
    const std::vector<hwloc_obj_t> packages = objects_of(topology, HWLOC_OBJ_PACKAGE);
    if (const char* model = packages.empty() ? nullptr : hwloc_obj_get_info_by_name(packages.front(), "CPUModel")) {
        result.cpu_model = model;
        result.cpu_model.erase(result.cpu_model.find_last_not_of(' ') + 1);
    }
    result.packages = static_cast<int>(packages.size());
    result.numa_nodes = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE);
    for (hwloc_obj_t cache : objects_of(topology, HWLOC_OBJ_L3CACHE)) {
        result.l3_bytes.push_back(cache->attr->cache.size);
    }
    result.cores = read_cores(topology);
    result.numa_distances = read_numa_distances(topology, static_cast<std::size_t>(result.numa_nodes));
    return result;
}

}  // namespace

std::vector<int> cpus_near(std::string pci_address, const std::vector<int>& cpus, const std::string& root) {
    std::ranges::transform(pci_address, pci_address.begin(), [](unsigned char each) { return std::tolower(each); });
    const std::string path = root + "/sys/bus/pci/devices/" + pci_address + "/local_cpus";
    const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> local{hwloc_bitmap_alloc(), hwloc_bitmap_free};
    std::vector<int> near;
    if (local != nullptr && hwloc_linux_read_path_as_cpumask(path.c_str(), local.get()) == 0) {
        std::ranges::copy_if(cpus, std::back_inserter(near),
                             [&](int cpu) { return hwloc_bitmap_isset(local.get(), static_cast<unsigned>(cpu)); });
    }
    return near.size() < cpus.size() ? near : std::vector<int>{};
}

std::vector<int> all_cpus(const Topology& topology) {
    std::vector<int> cpus;
    for (const CpuCore& core : topology.cores) {
        cpus.insert(cpus.end(), core.cpus.begin(), core.cpus.end());
    }
    std::sort(cpus.begin(), cpus.end());
    return cpus;
}

Topology discover_topology() {
    const Handle hwloc = start_hwloc();
    // The x86 backend binds the calling thread to each CPU in turn, to run CPUID there. Linux tells all that
    // we need without it. The call fails, harmlessly, where hwloc has no such backend.
    hwloc_topology_set_components(hwloc.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    if (hwloc_topology_load(hwloc.get()) != 0) {
        throw TopologyError{"hwloc cannot read it"};
    }
    if (hwloc_topology_is_thissystem(hwloc.get()) == 0) {
        throw TopologyError{
            "hwloc is set to describe another machine (by HWLOC_XMLFILE, HWLOC_SYNTHETIC or HWLOC_FSROOT, without "
            "HWLOC_THISSYSTEM=1)"};
    }
    return read_topology(hwloc.get());
}

Topology topology_from_xml(const std::string& xml) {
    const Handle hwloc = start_hwloc();
    // The length includes the final NUL.
    if (xml.size() >= INT_MAX ||
        hwloc_topology_set_xmlbuffer(hwloc.get(), xml.c_str(), static_cast<int>(xml.size()) + 1) != 0) {
        throw TopologyError{"it is not well-formed XML"};
    }
    if (hwloc_topology_load(hwloc.get()) != 0) {
        throw TopologyError{"hwloc finds no valid topology in it"};
    }
    return read_topology(hwloc.get());
}

Topology topology_from_synthetic(const std::string& description) {
    const Handle hwloc = start_hwloc();
    if (hwloc_topology_set_synthetic(hwloc.get(), description.c_str()) != 0 || hwloc_topology_load(hwloc.get()) != 0) {
        throw TopologyError{"hwloc does not accept it as a synthetic topology"};
    }
    return read_topology(hwloc.get());
}

}  // namespace rwflow::detail
