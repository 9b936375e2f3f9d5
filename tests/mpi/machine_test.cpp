// A rank's share of its machine.
#include <mpi.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/process.hpp"
#include "mpi/machine/binding.hpp"
#include "mpi/machine/shares.hpp"
#include "tests/mpi/rig.hpp"

namespace rwflow::test {

// test_launchers.py runs this.
TEST_CASE("a rank prints its CPUs", "[.]") {
    const Engine engine = world().engine();
    std::set<int> of_threads;
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/task"}) {
        const std::vector<int> cpus = detail::cpus_of_thread(std::stoi(entry.path().filename()));
        of_threads.insert(cpus.begin(), cpus.end());
    }
    const auto line = [](std::string text, const auto& cpus) {
        for (const int cpu : cpus) {
            text.append(" ").append(std::to_string(cpu));
        }
        return text + '\n';
    };
    std::cout << line("\nshare", world().cpus()) + line("threads", of_threads) << std::flush;
}

TEST_CASE("the ranks of a machine cover its CPUs, and share none if there are enough", "[machine]") {
    const std::vector<int> share = world().cpus();
    const std::vector<int> before = detail::granted_cpus();
    const std::vector<int> all = detail::net::find_binding().launcher_cpus;
    REQUIRE(std::ranges::includes(all, share));
    Engine engine = world().engine();
    CHECK(detail::granted_cpus() == before);
    CHECK(engine.workers() <= std::ssize(share));
    std::vector<int> of_worker;
    const Var asked = engine.var();
    engine.push([&] { of_worker = detail::granted_cpus(); }, {write(asked)});
    engine.wait(asked);
    CHECK(std::ranges::includes(share, of_worker));

    std::vector<int> users(all.back() + 1);
    for (const int cpu : share) {
        users[cpu] = 1;
    }
    MPI_Comm machine = MPI_COMM_NULL;
    int ranks = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &ranks);
    MPI_Allreduce(MPI_IN_PLACE, users.data(), static_cast<int>(users.size()), MPI_INT, MPI_SUM, machine);
    MPI_Comm_free(&machine);
    for (const int cpu : all) {
        CHECK(users[cpu] >= 1);
        CHECK(users[cpu] <= (ranks + std::ssize(all) - 1) / std::ssize(all));
    }
}

TEST_CASE("the ranks judge together whether a binding was asked for", "[machine]") {
    using Cpus = std::vector<int>;
    using detail::net::allowed_cpus, detail::net::Binding, detail::net::binding_report;
    const Cpus all{0, 1, 2, 3};
    const Binding remote{.own_cpus = {1}, .launcher_cpus = all, .may_be_default = true};
    Binding unusual = remote;
    unusual.sees_unusual_mapping = true;
    const auto beside = [](const Binding& own, const Binding& other) {
        return allowed_cpus(own, {binding_report(own), binding_report(other)});
    };
    CHECK(beside(remote, remote) == all);
    CHECK(beside(remote, {.own_cpus = {0}, .sees_request = true}) == Cpus{1});
    CHECK(beside(unusual, unusual) == Cpus{1});
    CHECK(beside(unusual, {.own_cpus = {0}, .sees_flags = true}) == all);
    CHECK(beside({.own_cpus = {2, 3}}, remote) == Cpus{2, 3});  // Slurm's.
    CHECK(beside({.own_cpus = {3, 4}, .launcher_cpus = all}, remote) == Cpus{3});

    using detail::net::asks_for_binding;
    CHECK(asks_for_binding({"prterun", "--map-by", "ppr:1:package", "./program"}));
    CHECK(asks_for_binding({"prterun", "--map-by=node:PE=4", "./program"}));
    CHECK(asks_for_binding({"prterun", "--prtemca", "hwloc_default_cpu_list", "1", "./program"}));
    CHECK(asks_for_binding({"hwloc_base_binding_policy=core"}));
    CHECK_FALSE(asks_for_binding({"prterun", "--map-by", "ppr:2:node:OVERSUBSCRIBE", "--", "./program", ""}));
    CHECK_FALSE(asks_for_binding({"hwloc_base_binding_policy=", "pml=ob1"}));
}

TEST_CASE("ranks that are given other device files do not divide their GPUs", "[machine]") {
    namespace fs = std::filesystem;
    const fs::path folder = fs::temp_directory_path() / ("rwflow-devices-" + std::to_string(detail::os::process_id()));
    const auto view_with = [&](std::initializer_list<const char*> files) {
        fs::create_directory(folder);
        for (const char* file : files) {
            std::ofstream{folder / file} << '\n';
        }
        fs::create_symlink("denied", folder / "nvidia7");
        std::vector<int> view = detail::net::view_of_gpus(folder);
        fs::remove_all(folder);
        return view;
    };
    CHECK(view_with({"nvidia0", "nvidia1"}) != view_with({"nvidia2", "nvidia3"}));
    CHECK(view_with({"nvidia0", "nvidia1"}) == view_with({"nvidia1", "nvidia0", "nvidiactl", "tty3"}));
}

TEST_CASE("described machines are divided by whole cores", "[machine]") {
    using Cpus = std::vector<int>;
    using detail::net::share_of, detail::net::share_of_cpus;
    detail::Topology topology = detail::topology_from_synthetic("pack:2 core:2 pu:2(indexes=2*4:1*2)");
    const Cpus all{0, 1, 2, 3, 4, 5, 6, 7};
    CHECK(share_of_cpus(topology, {all, all}, 0) == Cpus{0, 1, 4, 5});
    CHECK(share_of_cpus(topology, {all, all}, 1) == Cpus{2, 3, 6, 7});
    CHECK(share_of_cpus(topology, std::vector(8, all), 1) == Cpus{4});
    CHECK(share_of_cpus(topology, std::vector(16, all), 15) == Cpus{7});
    const Cpus left{0, 1, 4, 5};
    const Cpus right{2, 3, 6, 7};
    CHECK(share_of_cpus(topology, {left, right, left, right}, 2) == Cpus{1, 5});
    CHECK(share_of_cpus(topology, {{3}, {3}}, 1) == Cpus{3});
    topology.cores[2].slowness = topology.cores[3].slowness = 1;
    CHECK(share_of_cpus(topology, {all, all}, 1) == Cpus{1, 3, 5, 7});

    CHECK(share_of(4, 1, 2) == std::vector{2, 3});
    CHECK(share_of(2, 2, 4) == std::vector{1});
    CHECK(share_of(0, 1, 2).empty());
}

}  // namespace rwflow::test
