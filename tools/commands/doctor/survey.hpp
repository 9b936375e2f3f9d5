// What `rwflow doctor` finds out about the machine, as plain data.
#pragma once

#include <map>
#include <rwflow/gpu.hpp>
#include <rwflow/library_threads.hpp>
#include <string>
#include <vector>

#include "engine/topology/machine.hpp"

namespace rwflow::doctor {

struct Survey {
    detail::Machine machine;
    /// Also those outside the cgroup's cpuset, which the topology leaves out.
    int online_cpus = 0;
    /// The kernel's words, or empty: whether SMT is on, and who sets the first granted CPU's frequency.
    std::string smt_control;
    std::string frequency_driver;
    std::string frequency_governor;
    /// The environment, without the variables that are empty.
    std::map<std::string, std::string> variables;
    /// Why no engine starts in that environment. Empty if one does.
    std::string bad_variable;
    std::vector<LibraryReport> libraries;
    /// The processor for which OpenBLAS chose its kernels.
    std::string blas_kernels;
    bool has_avx2 = false;
    GpuReport gpus;
};

/// Also unsets every `RWFLOW_*` variable, so that later engines measure the machine and overwrite no file of the
/// user's.
Survey survey_this_machine();

}  // namespace rwflow::doctor
