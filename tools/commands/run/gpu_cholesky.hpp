// The Cholesky factorisation as a mixed graph: cuBLAS on a GPU, and the diagonal tiles' factors on the CPU.
#pragma once

#include <rwflow/engine.hpp>

#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/execution.hpp"

namespace rwflow::workloads {

/// Leaves the factor in `cholesky`. Gives only the makespan, which includes the copies to and from the GPU, and the
/// mismatch: the time inside a GPU's bodies is not that of their kernels.
Execution factor_on_gpu(Engine& engine, Device gpu, Cholesky& cholesky, const Plan& plan);

}  // namespace rwflow::workloads
