// The `factor` part: a tiled Cholesky factorisation with OpenBLAS's kernels, and OpenBLAS's own.
#pragma once

#include <string_view>
#include <vector>

#include "tools/bench/comparison.hpp"
#include "tools/cli/fwd.hpp"

namespace rwflow::bench {

/// Times every contender at each of `tile_sizes`, and `dpotrf` in the same rounds. Adds to `result`.
void measure_factor(const Field& field, const std::vector<std::string_view>& tile_sizes, int matrix_size,
                    const ComparisonSettings& settings, cli::Result& result);

}  // namespace rwflow::bench
