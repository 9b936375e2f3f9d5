// Placement on described machines and on this one, and the cgroup quota.
#include "engine/base/cpu_grant.hpp"
#include "tests/unit/placement_checks.hpp"
#include "tests/unit/scoped_state.hpp"

using namespace rwflow;
using namespace rwflow::detail;
using namespace rwflow::test;

namespace {

constexpr const char* ryzen_2700 = "pack:1 [numa] l3:2(size=8MiB) l2:4(size=512KiB) l1d:1(size=32KiB) core:1 pu:2";
constexpr const char* core_i7_6700 =
    "pack:1 [numa] l3:1(size=8MiB) l2:4(size=256KiB) l1d:1(size=32KiB) core:1 pu:2(indexes=2*4:1*2)";
constexpr const char* dual_xeon_2686 =
    "pack:2 [numa] l3:1(size=45MiB) l2:18(size=256KiB) l1d:1(size=32KiB) core:1 pu:2(indexes=2*36:1*2)";

Machine described(const char* synthetic) { return whole_machine(topology_from_synthetic(synthetic)); }

std::string bitmap_attributes(const std::string& cpuset, const std::string& nodeset) {
    return " cpuset=\"" + cpuset + "\" complete_cpuset=\"" + cpuset + "\" nodeset=\"" + nodeset +
           "\" complete_nodeset=\"" + nodeset + '"';
}

// Three NUMA nodes of one CPU each. CPU 2 is the fast one, and node 0 is nearer to node 2 than to node 1.
std::string uneven_machine_xml() {
    std::string xml = R"(<topology version="2.0"><object type="Machine")" + bitmap_attributes("0x7", "0x7") + '>';
    for (const int index : {0, 1, 2}) {
        const std::string bit = "0x" + std::to_string(1 << index);
        const std::string rest = " os_index=\"" + std::to_string(index) + '"' + bitmap_attributes(bit, bit);
        xml += R"(<object type="Package")" + rest + '>';
        xml += R"(<object type="NUMANode")" + rest + "/>";
        xml += R"(<object type="PU")" + rest + "/></object>";
    }
    return xml + R"(</object><distances2 type="NUMANode" nbobjs="3" kind="5" indexing="os">)"
                 R"(<indexes length="6">0 1 2 </indexes>)"
                 R"(<u64values length="27">10 40 20 40 10 30 20 30 10 </u64values></distances2>)"
                 R"(<cpukind cpuset="0x3" forced_efficiency="0"/><cpukind cpuset="0x4" forced_efficiency="1"/>)"
                 "</topology>";
}

}  // namespace

TEST_CASE("a Ryzen 7 2700 is used whole by default", "[placement]") {
    const Machine machine = described(ryzen_2700);
    CHECK(counts(machine.topology) == std::vector{1, 1, 2, 8, 16});
    check_any_machine(machine);
    const Placement placement = place_workers(machine, 0, Pinning::automatic);
    CHECK(home_cores(placement) == from_to(0, 7) + from_to(0, 7));
    CHECK(placement.workers[4].home_cpu == 8);
    CHECK(placement.workers[12].home_cpu == 9);
    CHECK(place_workers(machine, 0, Pinning::l3).workers[4].cpus == from_to(8, 15));
}

TEST_CASE("a Core i7-6700 numbers its siblings apart", "[placement]") {
    const Machine machine = described(core_i7_6700);
    CHECK(counts(machine.topology) == std::vector{1, 1, 1, 4, 8});
    check_any_machine(machine);
    CHECK(place_workers(machine, 4, Pinning::core).workers[1].cpus == std::vector{1, 5});
}

TEST_CASE("two Xeon E5-2686 v4 fill one package before the other", "[placement]") {
    const Machine machine = described(dual_xeon_2686);
    CHECK(counts(machine.topology) == std::vector{2, 2, 2, 36, 72});
    check_any_machine(machine);
    const Placement placement = place_workers(machine, 19, Pinning::l3);
    CHECK(placement.workers[17].numa == 0);
    CHECK(placement.workers[18].numa == 1);
    CHECK(placement.workers[18].cpus == from_to(18, 35) + from_to(54, 71));
}

TEST_CASE("more workers than CPUs go round again", "[placement]") {
    CHECK(home_cores(place_workers(described("core:2 pu:2"), 7, Pinning::core)) == std::vector{0, 1, 0, 1, 0, 1, 0});
}

TEST_CASE("fast cores come first wherever they are, and near nodes are robbed first", "[placement]") {
    const Placement placement = place_workers(whole_machine(topology_from_xml(uneven_machine_xml())), 0, Pinning::core);
    REQUIRE(home_cores(placement) == std::vector{2, 0, 1});
    CHECK(steal_order(placement, 0) == std::vector{1, 2});
    CHECK(steal_order(placement, 1) == std::vector{0, 2});
    CHECK(steal_order(placement, 2) == std::vector{0, 1});
}

TEST_CASE("thieves begin at different victims", "[placement]") {
    const Placement placement = place_workers(described(ryzen_2700), 0, Pinning::automatic);
    std::set<int> first_in_other_l3;
    for (const int thief : from_to(0, 15)) {
        first_in_other_l3.insert(steal_order(placement, thief).at(7));
    }
    CHECK(first_in_other_l3.size() == 16);

    check_steal_orders(place_workers(described("core:5 pu:1"), 0, Pinning::automatic));
    CHECK(steal_order(place_workers(described(ryzen_2700), 1, Pinning::automatic), 0).empty());
}

TEST_CASE("workers stay on the granted CPUs", "[placement]") {
    Machine machine = described(ryzen_2700);
    machine.granted_cpus = {2, 3, 5, 8};  // Core 1, half of core 2, and half of core 4 in the other L3.

    const Placement placement = place_workers(machine, 0, Pinning::automatic);
    CHECK(home_cores(placement) == std::vector{1, 2, 4, 1});
    CHECK(placement.workers[2].cpus == machine.granted_cpus);
    CHECK(place_workers(machine, 0, Pinning::l3).workers[0].cpus == std::vector{2, 3, 5});
    CHECK(place_workers(machine, 0, Pinning::l3).workers[2].cpus == std::vector{8});
    CHECK(place_workers(machine, 0, Pinning::core).workers[1].cpus == std::vector{5});
    CHECK(place_workers(machine, 0, Pinning::none).workers[0].cpus == machine.granted_cpus);
}

TEST_CASE("a core with no L3 is bound to its NUMA node", "[placement]") {
    const WorkerPlace uncached = place_workers(described("pack:2 [numa] core:2 pu:1"), 0, Pinning::l3).workers[2];
    CHECK(uncached.l3 == -1);
    CHECK(uncached.cpus == std::vector{2, 3});
}

TEST_CASE("the quota caps the default number of workers, rounded up", "[placement]") {
    const auto [quota_cpus, workers] =
        GENERATE(std::pair{0.01, 1}, std::pair{2.0, 2}, std::pair{2.5, 3}, std::pair{1e15, 16});
    Machine machine = described(ryzen_2700);
    machine.quota_cpus = quota_cpus;
    CHECK(std::ssize(place_workers(machine, 0, Pinning::automatic).workers) == workers);
    CHECK(place_workers(machine, 5, Pinning::automatic).workers.size() == 5);
}

TEST_CASE("taskset confines the placement on this machine", "[placement]") {
    const std::vector<int> only{granted_cpus().back()};
    const ScopedAffinity taskset{only[0]};
    const Pinning pinning = GENERATE(Pinning::automatic, Pinning::core, Pinning::l3, Pinning::none);
    CHECK(place_workers(0, pinning).workers.size() == 1);
    for (const WorkerPlace& place : place_workers(3, pinning).workers) {
        CHECK(place.cpus == only);
    }
    CHECK(granted_cpus() == only);
}

TEST_CASE("a topology that is not this machine's gives a fallback and a warning", "[placement]") {
    const ScopedVariable synthetic{"HWLOC_SYNTHETIC", "core:2 pu:1(indexes=9000,9001)"};
    const bool vouched_for = GENERATE(false, true);
    const ScopedVariable this_system{"HWLOC_THISSYSTEM", vouched_for ? "1" : nullptr};

    const std::vector<int> granted = granted_cpus();
    const Placement placement = place_workers(static_cast<int>(granted.size()), Pinning::core);
    CHECK(contains(placement.warning, vouched_for ? "lacks CPU" : "another machine"));
    for (std::size_t worker = 0; worker < granted.size(); ++worker) {
        CHECK(placement.workers.at(worker).cpus == std::vector{granted[worker]});
    }
    CHECK(place_workers(0, Pinning::automatic).workers[0].cpus == granted);
}

TEST_CASE("cgroup v2: the tightest quota on the way to the root counts", "[quota]") {
    const ScratchFolder root;
    CHECK_FALSE(cgroup_cpu_quota(root.path()));
    root.write("/proc/self/cgroup", "0::/user.slice/job:1/step\n");
    root.write("/proc/self/mountinfo",
               "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
               "30 22 0:26 / /my\\040cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    root.write("/my cgroup/user.slice/job:1/step/cpu.max", "max 100000\n");
    root.write("/my cgroup/user.slice/other/cpu.max", "10000 100000\n");
    CHECK_FALSE(cgroup_cpu_quota(root.path()));

    root.write("/my cgroup/user.slice/job:1/cpu.max", "400000 100000\n");
    CHECK(cgroup_cpu_quota(root.path()) == 4.0);
    root.write("/my cgroup/user.slice/cpu.max", "75000 50000\n");
    CHECK(cgroup_cpu_quota(root.path()) == 1.5);
}

TEST_CASE("cgroup v2: a container with its own namespace", "[quota]") {
    const ScratchFolder root;
    root.write("/proc/self/cgroup", "0::/\n");
    root.write("/proc/self/mountinfo", "30 22 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw\n");
    root.write("/sys/fs/cgroup/cpu.max", "200000 100000\n");
    CHECK(cgroup_cpu_quota(root.path()) == 2.0);

    SECTION("its quota does not bind a process outside it") {
        root.write("/proc/self/cgroup", "0::/../elsewhere\n");
        CHECK_FALSE(cgroup_cpu_quota(root.path()));
    }
    SECTION("a file that makes no sense sets no quota") {
        root.write("/sys/fs/cgroup/cpu.max", GENERATE("", "lots\n", "100000\n", "100000 0\n", "-5 100000\n"));
        CHECK_FALSE(cgroup_cpu_quota(root.path()));
    }
}

TEST_CASE("a cgroup's memory limit lowers the memory that is granted", "[quota]") {
    const ScratchFolder root;
    const std::size_t machine_bytes = granted_memory_bytes(root.path());
    root.write("/proc/self/cgroup", "3:memory:/old\n0::/job/step\n");
    root.write("/proc/self/mountinfo",
               "30 22 0:26 / /v2 ro - cgroup2 cgroup rw\n31 22 0:27 / /v1 ro - cgroup cgroup rw,memory\n");
    root.write("/v2/job/step/memory.max", "max\n");
    root.write("/v1/old/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK(granted_memory_bytes(root.path()) == machine_bytes);
    root.write("/v2/job/memory.max", "8192\n");
    CHECK(granted_memory_bytes(root.path()) == 8192);
    root.write("/v1/old/memory.limit_in_bytes", "4096\n");
    CHECK(granted_memory_bytes(root.path()) == 4096);
}

TEST_CASE("cgroup v1: a container that sees the host's name for its cgroup", "[quota]") {
    const ScratchFolder root;
    root.write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc/app\n0::/\n");
    root.write("/proc/self/mountinfo",
               "31 22 0:27 / /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
               "32 22 0:28 /docker/ab /cg/neighbour ro - cgroup cgroup rw,cpu,cpuacct\n"
               "33 22 0:28 /docker/abc /cg/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
               "34 22 0:29 / /cg/unified ro - cgroup2 cgroup2 rw\n");
    const auto set_quota = [&](const std::string& folder, const char* quota_us) {
        root.write(folder + "/cpu.cfs_quota_us", quota_us);
        root.write(folder + "/cpu.cfs_period_us", "100000\n");
    };
    set_quota("/cg/cpuset", "1000\n");
    set_quota("/cg/neighbour", "1000\n");
    set_quota("/cg/cpu,cpuacct/app", "-1\n");
    CHECK_FALSE(cgroup_cpu_quota(root.path()));

    set_quota("/cg/cpu,cpuacct", "250000\n");
    CHECK(cgroup_cpu_quota(root.path()) == 2.5);
    set_quota("/cg/cpu,cpuacct/app", "50000\n");
    CHECK(cgroup_cpu_quota(root.path()) == 0.5);
}
