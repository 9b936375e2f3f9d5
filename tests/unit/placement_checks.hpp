// What holds for the placement on any machine, and shorthands for looking at one.
#pragma once

#include <algorithm>
#include <numeric>
#include <set>
#include <vector>

#include "engine/topology/placement.hpp"
#include "tests/support/catch.hpp"

namespace rwflow::test {

/// first, first + 1, ..., last.
inline std::vector<int> from_to(int first, int last) {
    std::vector<int> numbers(static_cast<std::size_t>(last - first + 1));
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
}

inline std::vector<int> operator+(std::vector<int> front, const std::vector<int>& back) {
    front.insert(front.end(), back.begin(), back.end());
    return front;
}

inline std::vector<int> home_cores(const detail::Placement& placement) {
    std::vector<int> cores;
    cores.reserve(placement.workers.size());
    for (const detail::WorkerPlace& place : placement.workers) {
        cores.push_back(place.core);
    }
    return cores;
}

/// Packages, NUMA nodes, L3 caches, cores and hardware threads.
inline std::vector<int> counts(const detail::Topology& topology) {
    return {topology.packages, topology.numa_nodes, static_cast<int>(topology.l3_bytes.size()),
            static_cast<int>(topology.cores.size()), static_cast<int>(all_cpus(topology).size())};
}

inline void check_steal_orders(const detail::Placement& placement) {
    const int workers = static_cast<int>(placement.workers.size());
    std::set<int> first_victims;
    for (const int thief : from_to(0, workers - 1)) {
        const detail::WorkerPlace& from = placement.workers[thief];
        std::vector<int> order = steal_order(placement, thief);
        std::vector<int> rings;
        for (const int victim : order) {
            const detail::WorkerPlace& to = placement.workers.at(victim);
            rings.push_back(to.l3 == from.l3 ? 0 : (to.numa == from.numa ? 1 : 2));
        }
        CHECK(std::is_sorted(rings.begin(), rings.end()));
        first_victims.insert(order.at(0));
        order.push_back(thief);
        std::sort(order.begin(), order.end());
        CHECK(order == from_to(0, workers - 1));
    }
    CHECK(first_victims.size() == placement.workers.size());
}

/// For a machine that is granted whole.
inline void check_any_machine(const detail::Machine& machine) {
    const std::vector<detail::CpuCore>& cores = machine.topology.cores;
    const int core_count = static_cast<int>(cores.size());

    const detail::Placement full = place_workers(machine, 0, Pinning::l3);
    REQUIRE(full.workers.size() == machine.granted_cpus.size());
    const std::vector<int> homes = home_cores(full);
    CHECK(std::set<int>(homes.begin(), homes.begin() + core_count).size() == cores.size());
    for (const detail::WorkerPlace& place : full.workers) {
        std::set<int> domain;
        for (const detail::CpuCore& core : cores) {
            if (core.l3 == place.l3) {
                domain.insert(core.cpus.begin(), core.cpus.end());
            }
        }
        CHECK(place.cpus == std::vector<int>(domain.begin(), domain.end()));
        CHECK(std::count(homes.begin(), homes.end(), place.core) == std::ssize(cores.at(place.core).cpus));
    }
    check_steal_orders(full);

    const detail::Placement by_default = place_workers(machine, 0, Pinning::automatic);
    std::set<int> home_cpus;
    for (const detail::WorkerPlace& place : by_default.workers) {
        CHECK(place.cpus == machine.granted_cpus);
        CHECK(std::ranges::count(cores.at(place.core).cpus, place.home_cpu) == 1);
        home_cpus.insert(place.home_cpu);
    }
    CHECK(home_cpus.size() == machine.granted_cpus.size());
    CHECK(by_default.starts_at_home == (machine.topology.l3_bytes.size() > 1));
    CHECK_FALSE(place_workers(machine, core_count - 1, Pinning::automatic).starts_at_home);
    for (const detail::WorkerPlace& place : place_workers(machine, 0, Pinning::core).workers) {
        CHECK(place.cpus == cores.at(place.core).cpus);
    }
}

}  // namespace rwflow::test
