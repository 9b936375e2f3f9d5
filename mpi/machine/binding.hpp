// The CPUs that a rank may use, whatever its launcher has bound it to.
//
// Note [The launcher's binding]
// Unasked, Open MPI binds each of two ranks to one core, which suits a rank of one thread. Asked or not, its launchers
// and MPICH's choose among all CPUs of the machine, also those that `taskset` has denied to them. So a binding that
// nobody has asked for gives way to the launcher's own CPUs, and any other is cut down to them.
//
// No one source tells whether it was asked for. Open MPI 4 passes its flags on in the environment. Version 5 has them
// only on the command line of `mpirun`, which is on one machine. PMIx tells every rank the policy and the CPUs, but
// not all flags. So each rank reports what it sees, and all judge the reports together.
#pragma once

#include <string>
#include <vector>

namespace rwflow::detail::net {

/// What one rank can see of how it was bound.
struct Binding {
    std::vector<int> own_cpus;
    /// Of the launcher's process on this machine. Empty if it is not in sight, as under Slurm's `srun`.
    std::vector<int> launcher_cpus{};
    /// Whether that launcher is Open MPI's.
    bool may_be_default = false;
    /// Whether a flag, a setting or a wrapper has chosen the CPUs.
    bool sees_request = false;
    /// Whether it can see all flags of `mpirun`.
    bool sees_flags = false;
    /// Whether the ranks are mapped in a way that only a flag brings about.
    bool sees_unusual_mapping = false;
};

/// Of the calling thread. MPI must be running.
Binding find_binding();

/// Whether these words, the arguments of `mpirun` and settings as NAME=VALUE, ask for a binding.
bool asks_for_binding(const std::vector<std::string>& words);

/// What the other ranks need of a `Binding`.
std::vector<int> binding_report(const Binding& binding);
/// The CPUs that the rank may use, given the reports of all ranks. Ascending and never empty.
std::vector<int> allowed_cpus(const Binding& binding, const std::vector<std::vector<int>>& reports);

/// Binds each thread of the process that has exactly the CPUs `from` to the CPUs `to`.
void rebind_threads(const std::vector<int>& from, const std::vector<int>& to);

}  // namespace rwflow::detail::net
