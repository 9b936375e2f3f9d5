// The comparison of runtimes, as text and as JSON.
#pragma once

#include <functional>

#include "tools/bench/comparison.hpp"
#include "tools/cli/command.hpp"

namespace rwflow::bench {

/// What a table shows for a median.
using ShowMedian = std::function<std::string(const Row& row, double median_ns)>;

/// The lines of a table, with a column for each contender and two for ratios.
std::string table_of(const std::vector<Contender>& contenders, const std::vector<Row>& rows, const ShowMedian& show);

cli::Json::Object series_json(const Series& series);
cli::Json::Object row_json(const Row& row, const std::vector<Contender>& contenders);

/// Adds the versions, the absent peers and the failures to `json` and to `result`'s text.
/// A failure of rwflow fails the command; that of a peer is only listed.
void report_field(const Field& field, const std::vector<Row>& rows, cli::Json::Object& json, cli::Result& result);

/// Adds the patterns to `result`.
void report_comparison(const Field& field, const std::vector<Row>& rows, const ComparisonSettings& settings,
                       cli::Result& result);

}  // namespace rwflow::bench
