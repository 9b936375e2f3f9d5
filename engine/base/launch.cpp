#include "engine/base/launch.hpp"

#include <array>

#include "engine/base/settings.hpp"

namespace rwflow::detail {
namespace {

struct LauncherVariables {
    Launcher::Kind kind;
    const char* name;
    const char* size;  // Empty if the launcher sets none.
    const char* rank;
};

// An MPI's own launcher comes before those of a batch system, through which it may have started its daemons.
constexpr std::array<LauncherVariables, 7> known_launchers{{
    {Launcher::Kind::mpi, "Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
    {Launcher::Kind::mpi, "MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"},
    {Launcher::Kind::mpi, "a PMI launcher such as MPICH's mpiexec", "PMI_SIZE", "PMI_RANK"},
    {Launcher::Kind::mpi, "the mpiexec of MPICH or Intel MPI", "MPI_LOCALNRANKS", "PMI_ID"},
    {Launcher::Kind::mpi, "Cray's mpiexec", "PALS_LOCAL_SIZE", "PALS_RANKID"},
    {Launcher::Kind::mpi, "a PMIx launcher such as srun --mpi=pmix", "", "PMIX_RANK"},
    {Launcher::Kind::slurm, "Slurm's srun", "SLURM_STEP_NUM_TASKS", ""},
}};

}  // namespace

std::optional<Launcher> find_launcher() {
    // `srun --pty` gives a shell to its first task alone, whatever their number.
    const bool in_shell = !setting_in_environment("SLURM_PTY_PORT").empty();
    std::optional<Launcher> found;
    bool has_count = false;
    for (const LauncherVariables& each : known_launchers) {
        const std::optional<std::uint64_t> size = number_in_environment(each.size);
        const std::optional<std::uint64_t> rank = number_in_environment(each.rank);
        if ((!size && !rank) || (each.kind == Launcher::Kind::slurm && in_shell)) {
            continue;
        }
        if (!found) {
            found = Launcher{each.kind, each.name, rank, {}, {}};
        }
        // Rank 0 of a launcher that gives no size learns it from the next: `srun --mpi=pmix` sets both.
        if (!has_count && found->sign_of_others.empty() && (size > 1U || rank > 0U)) {
            found->sign_of_others = size > 1U ? each.size + ('=' + std::to_string(size.value_or(0)))
                                              : each.rank + ('=' + std::to_string(rank.value_or(0)));
        }
        has_count |= size.has_value();
        for (const char* variable : {size ? each.size : nullptr, rank ? each.rank : nullptr}) {
            if (variable != nullptr) {
                found->hiding_flags.append(found->hiding_flags.empty() ? "-u " : " -u ").append(variable);
            }
        }
    }
    return found;
}

}  // namespace rwflow::detail
