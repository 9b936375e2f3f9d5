// `rwflow run` without a file: factors a matrix on the CPU, and reports on the run.
#pragma once

#include <string>

#include "tools/cli/fwd.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/execution.hpp"
#include "tools/commands/run/run_options.hpp"

namespace rwflow::workloads {

inline constexpr int default_matrix_size = 6144;
/// Large enough for OpenBLAS to near its peak, and small enough to feed dozens of workers at the default size.
inline constexpr int tile_size = 256;

cli::Result run_cholesky(int size, const Options& chosen);
cli::Result run_cholesky_in_budget(int size, const RunOptions& chosen);

/// Extends the report of a run by the speed, which `how` explains, and by the check of the factor.
void add_factor(cli::Result& result, const Cholesky& cholesky, int size, const Execution& execution,
                const std::string& how, const char* advice, const Cholesky::TileReader& reader = {});

}  // namespace rwflow::workloads
