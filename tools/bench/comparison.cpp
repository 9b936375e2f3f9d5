#include "tools/bench/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rwflow::bench {
namespace {

bool can_run(const Contender& contender, std::string_view pattern) {
    if (pattern == "eager") {  // No peer makes buffers.
        return !contender.is_peer();
    }
    if (pattern.starts_with("captured-")) {
        return !contender.is_peer() || !contender.traits.tracks_accesses;
    }
    return !contender.traits.pusher_is_worker || (pattern != "roundtrip" && pattern != "wakeup");
}

}  // namespace

const Series* Row::best_of(const Contender& contender) const {
    const Series* best = nullptr;
    for (const Series& each : series) {
        if (each.contender == &contender && !each.samples.failed() &&
            (best == nullptr || each.samples.median() < best->samples.median())) {
            best = &each;
        }
    }
    return best;
}

std::optional<Ratio> Row::ratio(const Contender& own, const Contender& other) const {
    const auto has_figure = [](const Series* each) { return each != nullptr && std::isfinite(each->samples.median()); };
    const Series* ours = best_of(own);
    const Series* theirs = best_of(other);
    if (!has_figure(ours) || !has_figure(theirs)) {
        return std::nullopt;
    }
    return Ratio{other.traits.name, ours->samples.median() / theirs->samples.median()};
}

std::optional<Ratio> Row::ratio_to_best_peer(const Contender& own, bool only_tracking) const {
    std::optional<Ratio> highest;
    for (const Series& each : series) {
        const Contender& peer = *each.contender;
        if (peer.is_peer() && (peer.traits.tracks_accesses || !only_tracking)) {
            const std::optional<Ratio> found = ratio(own, peer);
            highest = found && (!highest || found->value > highest->value) ? found : highest;
        }
    }
    return highest;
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
    std::vector<std::vector<Turn>> groups;
    for (Row& row : rows) {
        std::vector<Turn>& turns = groups.emplace_back();
        for (Series& series : row.series) {
            turns.emplace_back([&row, &series](int) {
                series.samples.take(series.contender->driver,
                                    {row.pattern, std::to_string(row.size), std::to_string(series.workers)});
            });
        }
    }
    run_rounds("measuring", rounds, groups);
}

}  // namespace rwflow::bench
