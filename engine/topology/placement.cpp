#include "engine/topology/placement.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace rwflow::detail {
namespace {

// A core with at least one granted CPU. Its `cpus` are only the granted ones.
struct Home : CpuCore {
    int core = 0;
};

struct Seat {
    const Home* home;
    int cpu;
};

// Fastest kind first. Within a kind, hwloc's logical order fills one L3 domain before the next.
std::vector<Home> granted_cores(const Machine& machine) {
    const std::vector<int>& granted = machine.granted_cpus;
    std::vector<Home> homes;
    int index = 0;
    for (const CpuCore& core : machine.topology.cores) {
        Home home{core, index++};
        std::erase_if(home.cpus, [&](int cpu) { return !std::binary_search(granted.begin(), granted.end(), cpu); });
        if (!home.cpus.empty()) {
            std::sort(home.cpus.begin(), home.cpus.end());
            homes.push_back(std::move(home));
        }
    }
    std::stable_sort(homes.begin(), homes.end(), [](const Home& a, const Home& b) { return a.slowness < b.slowness; });
    return homes;
}

// One seat for each granted CPU: the first hardware thread of every core, then the second, and so on.
// So an efficiency core comes before a performance core's sibling, which would slow a worker that is there.
std::vector<Seat> seats_in_order(const std::vector<Home>& homes, std::size_t cpus) {
    std::vector<Seat> seats;
    for (std::size_t thread = 0; seats.size() < cpus; ++thread) {
        for (const Home& home : homes) {
            if (thread < home.cpus.size()) {
                seats.push_back({&home, home.cpus[thread]});
            }
        }
    }
    return seats;
}

// The CPUs of the smallest domain around `home` that the machine has: L3, NUMA node, package or all.
std::vector<int> domain_cpus(const Machine& machine, const std::vector<Home>& homes, const Home& home) {
    for (const auto level : {&CpuCore::l3, &CpuCore::numa, &CpuCore::package}) {
        if (home.*level < 0) {
            continue;
        }
        std::vector<int> cpus;
        for (const Home& other : homes) {
            if (other.*level == home.*level) {
                cpus.insert(cpus.end(), other.cpus.begin(), other.cpus.end());
            }
        }
        std::sort(cpus.begin(), cpus.end());
        return cpus;
    }
    return machine.granted_cpus;
}

// Orders victims: outside the L3 domain, on another node, how far that node is, in another package.
using Distance = std::tuple<bool, bool, std::uint64_t, bool>;

Distance distance(const Placement& placement, const WorkerPlace& from, const WorkerPlace& to) {
    if (from.core == to.core || (from.l3 >= 0 && from.l3 == to.l3)) {
        return {false, from.numa != to.numa, 0, false};  // Sub-NUMA clustering splits an L3 cache between nodes.
    }
    const bool measured = !placement.numa_distances.empty() && from.numa >= 0 && to.numa >= 0;
    const std::uint64_t latency =
        measured ? placement.numa_distances[static_cast<std::size_t>(from.numa)][static_cast<std::size_t>(to.numa)] : 0;
    return {true, from.numa != to.numa, latency, from.package != to.package};
}

}  // namespace

Placement place_workers(int workers, Pinning pinning) { return place_workers(this_machine(), workers, pinning); }

// Note [Automatic pinning]
// Every process picks the same homes. Two that were bound to them, or to their L3 domains, would crowd the first
// domain whenever each had work for only a few workers. And a thread that a body starts inherits the binding.
// So `automatic` binds nothing. If the workers fill several domains, each starts at its home, where the kernel
// tends to leave it; see also Note [Steering].
Placement place_workers(const Machine& machine, int workers, Pinning pinning) {
    const auto count = static_cast<std::size_t>(workers > 0 ? workers : default_workers(machine));
    const std::vector<Home> homes = granted_cores(machine);
    const std::vector<Seat> seats = seats_in_order(homes, machine.granted_cpus.size());

    const bool several_domains = std::ranges::any_of(
        homes, [&](const Home& home) { return home.l3 != homes[0].l3 || home.numa != homes[0].numa; });
    const bool starts_at_home = pinning == Pinning::automatic && count >= homes.size() && several_domains;

    Placement placement{{}, machine.warning, pinning, starts_at_home, machine.topology.numa_distances};
    for (std::size_t worker = 0; worker < count; ++worker) {
        const auto [seat, cpu] = seats[worker % seats.size()];
        const Home& home = *seat;
        WorkerPlace place{home.core, home.l3, home.numa, home.package, cpu, {}};
        if (placement.pinning == Pinning::core) {
            place.cpus = home.cpus;
        } else if (placement.pinning == Pinning::l3) {
            place.cpus = domain_cpus(machine, homes, home);
        } else {
            place.cpus = machine.granted_cpus;
        }
        placement.workers.push_back(std::move(place));
    }
    return placement;
}

std::vector<int> steal_order(const Placement& placement, int thief) {
    const WorkerPlace& from = placement.workers[static_cast<std::size_t>(thief)];
    std::map<Distance, std::vector<int>> rings;
    int victim = 0;
    for (const WorkerPlace& to : placement.workers) {
        if (victim != thief) {
            rings[distance(placement, from, to)].push_back(victim);
        }
        ++victim;
    }
    std::vector<int> order;
    for (const auto& [far, ring] : rings) {
        // In its own L3 domain a thief begins just after itself. Any other ring is shared out: the nth worker
        // that is not in it begins at its nth member.
        const auto below = std::lower_bound(ring.begin(), ring.end(), thief) - ring.begin();
        const bool own = far == distance(placement, from, from) || ring.size() + 1 == placement.workers.size();
        const auto first = (own ? below : thief - below) % std::ssize(ring);
        std::rotate_copy(ring.begin(), ring.begin() + first, ring.end(), std::back_inserter(order));
    }
    return order;
}

}  // namespace rwflow::detail
