#include "tools/bench/comparison.hpp"

#include <algorithm>
#include <cmath>

#include "tools/bench/statistics.hpp"
#include "tools/cli/progress.hpp"

namespace rwflow::bench {
namespace {

Row plan_row(std::string_view pattern, const std::vector<Contender>& contenders, int workers) {
    Row row{pattern, {}};
    for (const Contender& contender : contenders) {
        if (pattern == "roundtrip" && contender.traits.pusher_is_worker) {
            continue;
        }
        row.series.push_back({&contender, workers});
        // Where the pusher is an extra thread, tiny operations may run faster if it has a core of its own.
        // rwflow gets no such choice, and METG is defined on all cores.
        if (contender.is_peer() && !contender.traits.pusher_is_worker && workers > 1 && pattern != "metg") {
            row.series.push_back({&contender, workers - 1});
        }
    }
    return row;
}

void take_sample(Series& series, std::string_view pattern, int ops) {
    if (!series.failure.empty()) {
        return;
    }
    try {
        series.samples_ns.push_back(series.contender->driver.ask_number(
            {std::string{pattern}, std::to_string(ops), std::to_string(series.workers)}));
    } catch (const DriverError& error) {
        series.failure = error.what();
    }
}

}  // namespace

double Series::median_ns() const { return median_of(samples_ns); }

double Series::spread() const { return spread_of(samples_ns); }

const Series* Row::best_of(const Contender& contender) const {
    const Series* best = nullptr;
    for (const Series& each : series) {
        if (each.contender == &contender && each.failure.empty() &&
            (best == nullptr || each.median_ns() < best->median_ns())) {
            best = &each;
        }
    }
    return best;
}

std::optional<Ratio> Row::ratio_to_best_peer(bool only_tracking) const {
    const Series* own = nullptr;
    const Series* best = nullptr;
    for (const Series& each : series) {
        if (!each.failure.empty() || !std::isfinite(each.median_ns())) {
            continue;
        }
        if (!each.contender->is_peer()) {
            own = &each;
        } else if ((each.contender->traits.tracks_accesses || !only_tracking) &&
                   (best == nullptr || each.median_ns() < best->median_ns())) {
            best = &each;
        }
    }
    if (own == nullptr || best == nullptr) {
        return std::nullopt;
    }
    return Ratio{best->contender->traits.name, own->median_ns() / best->median_ns()};
}

std::vector<Row> compare(const std::vector<Contender>& contenders, const std::vector<std::string_view>& patterns,
                         const ComparisonSettings& settings) {
    std::vector<Row> rows;
    double total_runs = 0;
    for (const std::string_view pattern : patterns) {
        rows.push_back(plan_row(pattern, contenders, settings.workers));
        total_runs += static_cast<double>(rows.back().series.size()) * settings.rounds;
    }

    // Rounds are the outer loop, so a disturbance of a few seconds spoils at most one sample of a series.
    cli::Progress progress{"measuring"};
    double runs = 0;
    for (int round = 0; round < settings.rounds; ++round) {
        for (Row& row : rows) {
            for (std::size_t turn = 0; turn < row.series.size(); ++turn) {
                // Each round starts one place further on, so that nobody is always first.
                take_sample(row.series[(turn + round) % row.series.size()], row.pattern, settings.ops);
                progress.show(++runs, total_runs);
            }
        }
    }
    return rows;
}

}  // namespace rwflow::bench
