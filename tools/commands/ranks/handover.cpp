// In the rwflow program: hands over to rwflow-mpi, if a launcher has started it.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "tools/commands/ranks/ranks.hpp"

namespace rwflow::ranks {
namespace {

bool is_set(const char* name) { return std::getenv(name) != nullptr; }

bool runs_on_ranks(char** argv) {
    while (*argv != nullptr && *++argv != nullptr) {
        if (const std::string_view word = *argv; !word.starts_with('-')) {
            return word == "run" || word == "train";
        }
    }
    return false;
}

bool has_other_ranks() {
    return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"},
                               [](const char* name) { return is_set(name) && std::getenv(name) != std::string{"1"}; });
}

}  // namespace

std::unique_ptr<Ranks> join(char** argv) {
    if (std::ranges::none_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_SIZE"}, is_set) ||
        !runs_on_ranks(argv)) {
        return nullptr;
    }
    namespace fs = std::filesystem;
    const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
    for (const fs::path& folder : {here, here / fs::path{RWFLOW_DRIVER_DIR}.lexically_relative(RWFLOW_BIN_DIR)}) {
        execv((folder / "rwflow-mpi").c_str(), argv);
    }
    if (has_other_ranks()) {
        throw std::runtime_error{
            "cannot run on several ranks: this build has no rwflow-mpi. Install Open MPI (libopenmpi-dev and "
            "openmpi-bin), configure with -Dmpi=enabled, and build all targets."};
    }
    return nullptr;
}

}  // namespace rwflow::ranks
