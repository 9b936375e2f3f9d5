// The `memory` part: how much a very long chain of operations needs.
#pragma once

#include "tools/cli/fwd.hpp"

namespace rwflow::bench {

/// Runs the chain twice, the second time with its first operation failing, and adds to `result`.
/// The command fails if a chain does, or if it needs more memory than the target.
void measure_memory(int workers, int timeout_seconds, cli::Result& result);

}  // namespace rwflow::bench
