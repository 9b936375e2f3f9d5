// What a reader needs to know about the machine to make sense of a measurement.
#pragma once

#include "tools/cli/fwd.hpp"

namespace rwflow::bench {

/// Adds the processor, the kernel, the compiler and the present load to `result`.
void report_machine(int workers, cli::Result& result);

}  // namespace rwflow::bench
