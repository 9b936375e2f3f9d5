// The comparison of runtimes, as text and as JSON.
#pragma once

#include "tools/bench/comparison.hpp"
#include "tools/cli/command.hpp"

namespace rwflow::bench {

/// Adds to `result`. A failure of rwflow fails the command; that of a peer is only listed.
void report_comparison(const Field& field, const std::vector<Row>& rows, const ComparisonSettings& settings,
                       cli::Result& result);

}  // namespace rwflow::bench
