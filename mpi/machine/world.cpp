#include "mpi/machine/world.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/fold.hpp"
#include "engine/base/scope_exit.hpp"
#include "engine/base/thread.hpp"
#include "engine/topology/machine.hpp"
#include "mpi/machine/shares.hpp"

namespace rwflow {
namespace detail::net {
namespace {

std::string_view variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

// Unasked, mpirun binds each of two ranks to one core, which suits a rank of one thread. It may even be a core
// that `taskset` has denied to mpirun.
bool is_bound_by_default() {
    const auto is_set = [](const char* name) { return !variable(name).empty(); };
    return is_set("OMPI_MCA_orte_bound_at_launch") &&
           std::ranges::none_of(
               std::array{"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                          "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_cpu_set",
                          "OMPI_MCA_rmaps_base_cpus_per_proc", "OMPI_MCA_rmaps_base_cpus_per_rank",
                          "OMPI_MCA_rmaps_rank_file_path", "OMPI_MCA_orte_rankfile", "OMPI_MCA_orte_daemon_cores"},
               is_set);
}

}  // namespace

WorldState::WorldState(std::optional<int> fortran_handle) : wire{fortran_handle} {
    const Machine machine = this_machine();
    const std::vector<int> grant =
        machine.warning.empty() && is_bound_by_default() ? parent_cpus() : machine.granted_cpus;
    int place = 0;
    const std::vector<std::vector<int>> grants = wire.gather_on_machine(grant, place);
    cpus = share_of_cpus(machine.topology, grants, place);
    if (machine.quota_cpus) {
        const auto workers = static_cast<int>(std::ceil(*machine.quota_cpus / static_cast<double>(grants.size())));
        quota_workers = workers < std::ssize(cpus) ? workers : 0;
    }

    const std::vector<int> view{static_cast<int>(fold_text(variable("CUDA_VISIBLE_DEVICES")) >> 33U)};
    const std::vector<std::vector<int>> views = wire.gather_on_machine(view, place);
    gpu_place = static_cast<int>(std::count(views.begin(), views.begin() + place, view));
    gpu_takers = static_cast<int>(std::ranges::count(views, view));
}

}  // namespace detail::net

namespace mpi {

World::World() : state_{std::make_unique<detail::net::WorldState>(std::nullopt)} {}

World::World(int fortran_handle) : state_{std::make_unique<detail::net::WorldState>(fortran_handle)} {}

World::~World() = default;

int World::rank() const noexcept { return state_->wire.rank(); }

int World::size() const noexcept { return state_->wire.size(); }

std::vector<int> World::cpus() const { return state_->cpus; }

std::vector<int> World::gpus() const {
    std::vector<int> usable;
    for (const GpuInfo& gpu : find_gpus().gpus) {
        if (gpu.problem.empty()) {
            usable.push_back(gpu.index);
        }
    }
    std::vector<int> share =
        detail::net::share_of(static_cast<int>(usable.size()), state_->gpu_place, state_->gpu_takers);
    std::ranges::transform(share, share.begin(), [&](int place) { return usable[place]; });
    return share;
}

// An engine is granted the CPUs of the thread that makes it.
Engine World::engine(Options options) const {
    if (options.workers == 0 && detail::net::variable("RWFLOW_WORKERS").empty()) {
        options.workers = state_->quota_workers;
    }
    const detail::ScopeExit restore{[own = detail::granted_cpus()] { detail::os::bind_this_thread(own); }};
    detail::os::bind_this_thread(state_->cpus);
    return Engine{options};
}

}  // namespace mpi
}  // namespace rwflow
