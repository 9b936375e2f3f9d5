// The parts on data that is larger than its place: `traffic` and `out-of-core`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tools/bench/comparison.hpp"
#include "tools/cli/fwd.hpp"
#include "tools/commands/run/plan.hpp"

namespace rwflow::bench {

/// The plan of a PyTorch trace, with its buffers scaled down so that it runs in a moment.
/// @throws std::invalid_argument  naming the file and the cause.
workloads::Plan scaled_trace(const std::string& path);

// Both add to `result`, and spill into `folder`. A wrong result or count, a crash or a hang fails the command; a missed
// target is only reported.

void measure_traffic(const std::optional<workloads::Plan>& trace, const ComparisonSettings& settings,
                     int timeout_seconds, const std::filesystem::path& folder, cli::Result& result);
void measure_out_of_core(int matrix_size, const ComparisonSettings& settings, int timeout_seconds,
                         const std::filesystem::path& folder, cli::Result& result);

}  // namespace rwflow::bench
