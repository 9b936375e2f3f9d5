#include "tools/bench/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tools/bench/statistics.hpp"
#include "tools/cli/progress.hpp"

namespace rwflow::bench {
namespace {

bool can_run(const Contender& contender, std::string_view pattern) {
    if (pattern.starts_with("captured-")) {
        return !contender.is_peer() || !contender.traits.tracks_accesses;
    }
    return !contender.traits.pusher_is_worker || (pattern != "roundtrip" && pattern != "wakeup");
}

void take_sample(Series& series, const Row& row) {
    if (!series.failure.empty()) {
        return;
    }
    try {
        series.samples_ns.push_back(series.contender->driver.ask_number(
            {row.pattern, std::to_string(row.size), std::to_string(series.workers)}));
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

Row plan_row(std::string pattern, int size, const std::vector<Contender>& contenders, int workers,
             bool try_fewer_workers) {
    Row row{std::move(pattern), size};
    for (const Contender& contender : contenders) {
        if (!can_run(contender, row.pattern)) {
            continue;
        }
        row.series.push_back({&contender, workers});
        // Tiny operations may run faster if the pusher has a core of its own. rwflow gets no such choice.
        if (try_fewer_workers && contender.is_peer() && !contender.traits.pusher_is_worker && workers > 1) {
            row.series.push_back({&contender, workers - 1});
        }
    }
    return row;
}

void take_samples(std::vector<Row>& rows, int rounds) {
    double total_runs = 0;
    for (const Row& row : rows) {
        total_runs += static_cast<double>(row.series.size()) * rounds;
    }

    // Rounds are the outer loop, so a disturbance of a few seconds spoils at most one sample of a series.
    cli::Progress progress{"measuring"};
    double runs = 0;
    for (int round = 0; round < rounds; ++round) {
        for (Row& row : rows) {
            for (std::size_t turn = 0; turn < row.series.size(); ++turn) {
                // Each round starts one place further on, so that nobody is always first.
                take_sample(row.series[(turn + round) % row.series.size()], row);
                progress.show(++runs, total_runs);
            }
        }
    }
}

}  // namespace rwflow::bench
