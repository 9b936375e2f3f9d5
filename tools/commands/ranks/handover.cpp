// In the rwflow program: hands over to rwflow-mpi, if a launcher has started it.
#include <unistd.h>

#include <filesystem>

#include "engine/base/launch.hpp"
#include "tools/commands/ranks/ranks.hpp"

namespace rwflow::ranks {
namespace {

bool runs_on_ranks(char** argv) {
    while (*argv != nullptr && *++argv != nullptr) {
        if (const std::string_view word = *argv; !word.starts_with('-')) {
            return word == "run" || word == "train";
        }
    }
    return false;
}

}  // namespace

std::unique_ptr<Ranks> join(char** argv) {
    const std::optional<detail::Launcher> launcher = runs_on_ranks(argv) ? detail::find_launcher() : std::nullopt;
    // A single task of Slurm needs no MPI, which may be unable to start there.
    if (!launcher || (launcher->kind == detail::Launcher::Kind::slurm && launcher->sign_of_others.empty())) {
        return nullptr;
    }
    namespace fs = std::filesystem;
    const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
    for (const fs::path& folder : {here, here / fs::path{RWFLOW_DRIVER_DIR}.lexically_relative(RWFLOW_BIN_DIR)}) {
        execv((folder / "rwflow-mpi").c_str(), argv);
    }
    if (!launcher->sign_of_others.empty()) {
        throw std::runtime_error{"cannot run on several ranks: " + launcher->name + " has started this process (" +
                                 launcher->sign_of_others +
                                 "), but this build has no rwflow-mpi, so each rank would run the whole job.\n"
                                 "  Install that launcher's MPI (on Debian, libopenmpi-dev and openmpi-bin), configure "
                                 "with -Dmpi=enabled, and build all targets.\n"
                                 "  For separate jobs, start each through `env " +
                                 launcher->hiding_flags + "`."};
    }
    return nullptr;
}

}  // namespace rwflow::ranks
