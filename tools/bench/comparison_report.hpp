// The comparison of runtimes, as text and as JSON.
#pragma once

#include <functional>

#include "tools/bench/comparison.hpp"
#include "tools/cli/fwd.hpp"

namespace rwflow::bench {

/// What a table shows for a median.
using ShowMedian = std::function<std::string(const Row& row, double median_ns)>;

/// The lines of a table, with a column for `own`, one for each peer, and those of the ratios.
std::string table_of(const Field& field, const Contender& own, const std::vector<Row>& rows, const ShowMedian& show);

cli::Json series_json(const Series& series);
cli::Json row_json(const Row& row, const Field& field);

/// The contenders' versions: as a line of text, and by name.
std::string versions_of(const Field& field);
cli::Json versions_json(const Field& field);
/// Adds the absent peers to `result`'s text, and returns the reasons by name.
cli::Json report_absences(const Field& field, cli::Result& result);

/// Adds the versions, the absent peers and the failures to `json` and to `result`'s text.
/// A failure of rwflow fails the command; that of a peer is only listed.
void report_field(const Field& field, const std::vector<Row>& rows, cli::Json& json, cli::Result& result);

/// Adds the patterns to `result`.
void report_comparison(const Field& field, const std::vector<Row>& rows, const ComparisonSettings& settings,
                       cli::Result& result);

}  // namespace rwflow::bench
