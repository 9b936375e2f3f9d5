#include "engine/topology/openmp_binding.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/loaded_libraries.hpp"
#include "engine/base/thread.hpp"

namespace rwflow::detail {
namespace {

// LLVM's and Intel's OpenMP start at their first call, and a question about places is one.
bool is_yet_to_start(const LoadedLibrary& library) {
    auto* const count_threads = library.function<int(void*)>("__kmpc_global_num_threads");
    return count_threads != nullptr && count_threads(nullptr) == 0;
}

// The CPUs of each place, ascending.
std::vector<std::vector<int>> openmp_places(const LoadedLibrary& library) {
    auto* const count_places = library.function<int()>("omp_get_num_places");
    auto* const count_cpus = library.function<int(int)>("omp_get_place_num_procs");
    auto* const list_cpus = library.function<void(int, int*)>("omp_get_place_proc_ids");
    if (count_places == nullptr || count_cpus == nullptr || list_cpus == nullptr || is_yet_to_start(library)) {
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
    constexpr std::array settings{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
    if (std::ranges::none_of(settings, [](const char* name) { return std::getenv(name) != nullptr; })) {
        return;
    }
    std::vector<int> own = granted_cpus();
    for (const LoadedLibrary& library : LoadedLibrary::all()) {
        const auto places = openmp_places(library);
        if (!places.empty() &&
            granted_cpus() != own) {  // The question has made OpenMP bind a thread that is new to it.
            os::bind_this_thread(own);
        }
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
