// What a launcher of several processes, such as mpirun or srun, has told this one.
#pragma once

#include <cstdint>
#include <optional>
#include <rwflow/detail/fwd.hpp>
#include <string>

namespace rwflow::detail {

struct Launcher {
    enum class Kind : std::uint8_t { mpi, slurm };

    Kind kind = Kind::mpi;
    std::string name;  // For a message: "Open MPI's mpirun".
    std::optional<std::uint64_t> rank;
    /// The setting which shows that there are other processes, as "PMI_SIZE=2". Empty if there are none.
    std::string sign_of_others;
    /// The flags with which `env` hides every launcher from the process: "-u PMI_SIZE -u PMI_RANK".
    std::string hiding_flags;
};

/// The innermost launcher, by the environment. A batch script or an interactive shell of Slurm has none.
RWFLOW_API std::optional<Launcher> find_launcher();

}  // namespace rwflow::detail
