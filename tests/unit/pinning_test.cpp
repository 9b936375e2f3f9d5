// What the workers of a real engine are bound to.
#include <sys/wait.h>

#include <latch>
#include <rwflow/rwflow.hpp>
#include <thread>

#include "engine/base/cpu_grant.hpp"
#include "tests/unit/placement_checks.hpp"
#include "tests/unit/scoped_state.hpp"

using namespace rwflow;
using namespace rwflow::detail;
using namespace rwflow::test;

namespace {

using Masks = std::vector<std::vector<int>>;

// For each worker, the CPUs of a thread that a body starts on it. The latch puts one body on every worker.
Masks inherited_masks(const Options& options) {
    Engine engine{options};
    Masks masks(static_cast<std::size_t>(engine.workers()));
    std::latch all_running{engine.workers()};
    for (int i = 0; i < engine.workers(); ++i) {
        engine.push([&](Context& context) {
            std::vector<int>& mask = masks.at(context.worker());
            std::thread{[&] { mask = granted_cpus(); }}.join();
            all_running.arrive_and_wait();
        });
    }
    engine.wait_all();
    return masks;
}

int cores_in(const Topology& topology, const std::vector<int>& cpus) {
    return std::count_if(topology.cores.begin(), topology.cores.end(), [&](const CpuCore& core) {
        return std::find_first_of(core.cpus.begin(), core.cpus.end(), cpus.begin(), cpus.end()) != core.cpus.end();
    });
}

// Makes hwloc take this machine for one whose every granted CPU is a core with an L3 cache of its own.
std::string private_caches(const std::vector<int>& cpus) {
    std::string indexes;
    for (const int cpu : cpus) {
        indexes += (indexes.empty() ? "" : ",") + std::to_string(cpu);
    }
    return "l3:" + std::to_string(cpus.size()) + " core:1 pu:1(indexes=" + indexes + ")";
}

}  // namespace

TEST_CASE("each pinning binds the workers as planned, and leaves the caller alone", "[pinning]") {
    const std::vector<int> granted = granted_cpus();
    const Pinning pinning = GENERATE(Pinning::automatic, Pinning::core, Pinning::l3, Pinning::none);
    const Placement plan = place_workers(3, pinning);
    const Masks masks = inherited_masks({.workers = 3, .pinning = pinning});
    for (std::size_t worker = 0; worker < 3; ++worker) {
        CHECK(masks.at(worker) == plan.workers[worker].cpus);
    }
    CHECK(granted_cpus() == granted);
}

TEST_CASE("where each core has its own L3, only core and l3 bind a worker to it", "[pinning]") {
    const std::vector<int> granted = granted_cpus();
    const ScopedVariable synthetic{"HWLOC_SYNTHETIC", private_caches(granted).c_str()};
    const ScopedVariable this_system{"HWLOC_THISSYSTEM", "1"};
    const auto last_mask = [&](Pinning pinning) {
        return inherited_masks({.workers = static_cast<int>(granted.size()), .pinning = pinning}).back();
    };
    CHECK(last_mask(Pinning::core) == std::vector{granted.back()});
    CHECK(last_mask(Pinning::l3) == std::vector{granted.back()});
    CHECK(last_mask(Pinning::automatic) == granted);
    CHECK(last_mask(Pinning::none) == granted);
}

TEST_CASE("by default a thread started inside a body is not confined to one core", "[pinning]") {
    const Machine machine = this_machine();
    const int granted_cores = cores_in(machine.topology, machine.granted_cpus);
    for (const std::vector<int>& mask : inherited_masks({.workers = GENERATE(0, 1)})) {
        CHECK(cores_in(machine.topology, mask) >= std::min(2, granted_cores));
    }
}

// Which core the kernel picks depends on the load, so this checks that the kernel is free to part them.
TEST_CASE("by default two processes may both use every core", "[pinning]") {
    const std::vector<int> granted = granted_cpus();
    const ScopedVariable synthetic{"HWLOC_SYNTHETIC", private_caches(granted).c_str()};
    const ScopedVariable this_system{"HWLOC_THISSYSTEM", "1"};
    const int workers = GENERATE_COPY(1, static_cast<int>(granted.size()));
    const Masks unconfined(static_cast<std::size_t>(workers), granted);

    const pid_t child = fork();
    REQUIRE(child >= 0);
    const bool free_to_move = inherited_masks({.workers = workers}) == unconfined;
    if (child == 0) {
        _exit(free_to_move ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(free_to_move);
    CHECK(status == 0);
}

TEST_CASE("an engine under taskset stays inside it", "[pinning]") {
    const ScopedVariable workers{"RWFLOW_WORKERS", nullptr};
    const std::vector<int> only{granted_cpus().back()};
    const ScopedAffinity taskset{only[0]};
    CHECK(inherited_masks({}) == Masks{only});
    CHECK(inherited_masks({.workers = 2, .pinning = Pinning::core}) == Masks{only, only});
}

TEST_CASE("an engine on a broken topology runs, and warns once", "[pinning]") {
    const ScopedVariable synthetic{"HWLOC_SYNTHETIC", "pack:2 l3:2 core:64 pu:2"};
    std::vector<std::string> warnings;
    const Masks masks = inherited_masks({.workers = 2, .log = [&](LogLevel level, std::string_view message) {
                                             if (level == LogLevel::warning) {
                                                 warnings.emplace_back(message);
                                             }
                                         }});
    CHECK(masks == Masks(2, granted_cpus()));
    REQUIRE(warnings.size() == 1);
    CHECK(contains(warnings[0], "HWLOC_SYNTHETIC"));
}
