#include "engine/topology/openmp_binding.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/loaded_libraries.hpp"
#include "engine/base/thread.hpp"

namespace rwflow::detail {
namespace {

// The CPUs of each place, ascending. LLVM's OpenMP is left alone: asking it would make it bind the thread.
std::vector<std::vector<int>> openmp_places(const LoadedLibrary& library) {
    auto* const count_places = library.function<int()>("omp_get_num_places");
    auto* const count_cpus = library.function<int(int)>("omp_get_place_num_procs");
    auto* const list_cpus = library.function<void(int, int*)>("omp_get_place_proc_ids");
    if (count_places == nullptr || count_cpus == nullptr || list_cpus == nullptr ||
        library.function<void()>("__kmpc_fork_call") != nullptr) {
        return {};
    }
    std::vector<std::vector<int>> places(static_cast<std::size_t>(count_places()));
    for (int index = 0; std::vector<int> & cpus : places) {
        cpus.resize(static_cast<std::size_t>(count_cpus(index)));
        list_cpus(index++, cpus.data());
        std::ranges::sort(cpus);
    }
    return places;
}

}  // namespace

WithoutOpenMpBinding::WithoutOpenMpBinding() {
    constexpr std::array settings{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"};
    if (std::ranges::none_of(settings, [](const char* name) { return std::getenv(name) != nullptr; })) {
        return;
    }
    std::vector<int> own = granted_cpus();
    for (const LoadedLibrary& library : LoadedLibrary::all()) {
        const auto places = openmp_places(library);
        if (std::ranges::find(places, own) == places.end()) {
            continue;
        }
        std::vector<int> all;
        for (const std::vector<int>& cpus : places) {
            all.insert(all.end(), cpus.begin(), cpus.end());
        }
        std::ranges::sort(all);
        if (os::bind_this_thread(all)) {
            bound_to_ = std::move(own);
        }
        return;
    }
}

WithoutOpenMpBinding::~WithoutOpenMpBinding() {
    if (!bound_to_.empty()) {
        os::bind_this_thread(bound_to_);
    }
}

}  // namespace rwflow::detail
