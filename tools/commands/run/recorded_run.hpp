// `rwflow run FILE`: runs a recorded workflow or PyTorch trace, and reports on the run.
#pragma once

#include <string>

#include "tools/cli/fwd.hpp"
#include "tools/commands/run/run_options.hpp"

namespace rwflow::workloads {

cli::Result run_file(const std::string& path, const RunOptions& options);

}  // namespace rwflow::workloads
