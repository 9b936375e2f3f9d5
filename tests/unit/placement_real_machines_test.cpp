// Placement on saved machines: the XML files in $RWFLOW_DATA/topologies.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "tests/unit/placement_checks.hpp"

using namespace rwflow;
using namespace rwflow::detail;
using namespace rwflow::test;

namespace {

Machine saved_machine(const std::string& name) {
    const char* data = std::getenv("RWFLOW_DATA");
    if (data == nullptr || !std::filesystem::is_directory(data)) {
        std::cout << "skipped: RWFLOW_DATA names no folder" << std::endl;
        std::_Exit(77);
    }
    const std::ifstream file{std::filesystem::path{data} / "topologies" / (name + ".xml")};
    REQUIRE(file.is_open());
    std::ostringstream xml;
    xml << file.rdbuf();
    return whole_machine(topology_from_xml(xml.str()));
}

}  // namespace

TEST_CASE("two Epyc 7451: stealing goes by L3, NUMA node and package", "[placement]") {
    const Machine machine = saved_machine("AMD-17h-Zen-2xEpyc-7451");
    CHECK(counts(machine.topology) == std::vector{2, 8, 16, 48, 96});
    check_any_machine(machine);

    const Placement placement = place_workers(machine, 48, Pinning::automatic);
    CHECK(placement.workers[47].l3 == 15);
    CHECK(placement.workers[47].numa == 7);
    const std::vector<int> order = steal_order(placement, 24);
    const auto sorted_part = [&](int first, int end) {
        std::vector<int> part(order.begin() + first, order.begin() + end);
        std::sort(part.begin(), part.end());
        return part;
    };
    CHECK(sorted_part(0, 2) == from_to(25, 26));
    CHECK(sorted_part(2, 5) == from_to(27, 29));
    CHECK(sorted_part(5, 23) == from_to(30, 47));
    CHECK(sorted_part(23, 47) == from_to(0, 23));
}

TEST_CASE("two Broadwell Xeons in one NUMA node: each package is a domain", "[placement]") {
    const Machine machine = saved_machine("Intel-Broadwell-2xXeon-E5-2650Lv4");
    CHECK(counts(machine.topology) == std::vector{2, 1, 2, 28, 56});
    check_any_machine(machine);

    const Placement placement = place_workers(machine, 28, Pinning::l3);
    CHECK(placement.workers[13].package == 0);
    CHECK(placement.workers[14].package == 1);
    CHECK(placement.workers[14].numa == 0);
    CHECK(placement.workers[14].cpus.size() == 28);
}

TEST_CASE("Raptor Lake: performance cores, then efficiency cores, then siblings", "[placement]") {
    const Machine machine = saved_machine("Intel-RaptorLake-Corei7-1370P");
    CHECK(counts(machine.topology) == std::vector{1, 1, 1, 14, 20});
    check_any_machine(machine);

    CHECK(machine.topology.cores[5].slowness == 0);
    CHECK(machine.topology.cores[6].slowness == 1);
    CHECK(home_cores(place_workers(machine, 0, Pinning::automatic)) == from_to(0, 13) + from_to(0, 5));
}
