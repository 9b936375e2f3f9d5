#include "tools/bench/factor/measure.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "tools/bench/comparison_report.hpp"
#include "tools/cli/result.hpp"

namespace rwflow::bench {
namespace {

using cli::Json;

/// That makes 45,760 operations. With eight times as many, the slowest peer would take seconds for a pass.
constexpr int most_tiles_per_side = 64;
/// A larger tile takes far longer than its push, so no peer gains by leaving a core to the pusher.
constexpr int largest_tile_for_fewer_workers = 32;

double gflops(const Row& row, double time_ns) { return std::pow(row.size, 3) / 3 / time_ns; }

/// rwflow's speed; 0 if it failed.
double own_gflops(const Row& row) {
    const Series& own = row.series.front();
    return own.samples.failed() ? 0 : gflops(row, own.samples.median());
}

Json report_dpotrf(const Row& dpotrf, const std::vector<Row>& tiled, cli::Result& result) {
    const Series& series = dpotrf.series.front();
    const Row& best = *std::ranges::max_element(tiled, {}, own_gflops);
    if (series.samples.failed() || own_gflops(best) == 0) {
        return {};
    }
    const double speed = gflops(dpotrf, series.samples.median());
    const double ratio = speed / own_gflops(best);
    result.text += fmt::format("Threaded dpotrf: {:.1f} ±{}%. With {}, rwflow takes {:.2f} of its time.\n", speed,
                               std::lround(100 * series.samples.spread()), best.pattern, ratio);
    Json json = series_json(series);
    json.update({{"size", dpotrf.size}, {"best_tile", best.pattern}, {"ratio", ratio}});
    return json;
}

}  // namespace

void measure_factor(const Field& field, const std::vector<std::string_view>& tile_sizes, int matrix_size,
                    const ComparisonSettings& settings, cli::Result& result) {
    std::vector<Row> rows;
    for (const std::string_view name : tile_sizes) {
        const int tile_size = std::stoi(std::string{name});
        rows.push_back(plan_row(fmt::format("tile-{}", name), std::min(matrix_size, most_tiles_per_side * tile_size),
                                field.contenders, settings.workers, tile_size <= largest_tile_for_fewer_workers));
    }
    const Driver& own = field.own().driver;
    const Contender openblas{{.name = "openblas"}, own, own.ask({"library"})};
    rows.push_back({"dpotrf", matrix_size, {{&openblas, settings.workers}}});
    take_samples(rows, settings.rounds);

    const std::vector<Row> tiled{rows.begin(), rows.end() - 1};
    const auto speed = [](const Row& row, double median_ns) { return fmt::format("{:.1f}", gflops(row, median_ns)); };
    result.text += fmt::format(
        "\nGFLOP/s of a Cholesky factorisation: {}. Higher is better; the ratios are of times.\nThe matrix has {} "
        "rows, but at most {} tiles a side. {}.\n\n{}\n",
        describe_rounds(settings.rounds), matrix_size, most_tiles_per_side, openblas.version,
        table_of(field, field.own(), tiled, speed));
    Json tiles = Json::object();
    for (const Row& row : tiled) {
        Json json = row_json(row, field);
        json["size"] = row.size;
        tiles[row.pattern] = std::move(json);
    }
    Json json{{"library", openblas.version},
              {"rounds", settings.rounds},
              {"tiles", std::move(tiles)},
              {"dpotrf", report_dpotrf(rows.back(), tiled, result)}};
    report_field(field, rows, json, result);
    result.json["factor"] = std::move(json);
}

}  // namespace rwflow::bench
