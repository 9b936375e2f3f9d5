#include "mpi/machine/world.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/scope_exit.hpp"
#include "engine/base/thread.hpp"
#include "engine/topology/machine.hpp"
#include "mpi/machine/binding.hpp"
#include "mpi/machine/shares.hpp"

namespace rwflow {
namespace detail::net {
namespace {

std::string_view variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

}  // namespace

WorldState::WorldState(std::optional<int> fortran_handle) : wire{fortran_handle} {
    const Binding binding = find_binding();
    const std::vector<int> allowed = allowed_cpus(binding, wire.gather(binding_report(binding)));
    const bool moves = allowed != binding.own_cpus;
    if (moves) {
        rebind_threads(binding.own_cpus, allowed);  // A topology that is a fallback has only this thread's CPUs.
    }
    const Machine machine = this_machine();
    int place = 0;
    const std::vector<std::vector<int>> grants = wire.gather_on_machine(machine.granted_cpus, place);
    cpus = share_of_cpus(machine.topology, grants, place);
    if (moves) {
        rebind_threads(machine.granted_cpus, cpus);
    }
    if (machine.quota_cpus) {
        const auto workers = static_cast<int>(std::ceil(*machine.quota_cpus / static_cast<double>(grants.size())));
        quota_workers = workers < std::ssize(cpus) ? workers : 0;
    }

    const std::vector<int> view = view_of_gpus();
    const std::vector<std::vector<int>> views = wire.gather_on_machine(view, place);
    gpu_place = static_cast<int>(std::count(views.begin(), views.begin() + place, view));
    gpu_takers = static_cast<int>(std::ranges::count(views, view));
}

}  // namespace detail::net

namespace mpi {

World::World() : state_{std::make_shared<detail::net::WorldState>(std::nullopt)} {}

World::World(int fortran_handle) : state_{std::make_shared<detail::net::WorldState>(fortran_handle)} {}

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
