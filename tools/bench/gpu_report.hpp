// The `gpu` part: launches, temporaries and overlap, side by side with CUDA written by hand.
#pragma once

#include "tools/bench/comparison.hpp"
#include "tools/cli/fwd.hpp"

namespace rwflow::bench {

/// Adds to `result`; without a GPU, the reason. The command fails if the driver does, and not for a missed target.
void measure_gpu(const ComparisonSettings& settings, int timeout_seconds, cli::Result& result);

}  // namespace rwflow::bench
