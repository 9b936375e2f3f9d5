// Times patterns on every contender, in interleaved rounds.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/contenders.hpp"

namespace rwflow::bench {

/// One contender's times on one pattern with one number of workers.
struct Series {
    const Contender* contender;
    int workers;
    std::vector<double> samples_ns{};  ///< One for each round. Infinity is a METG that was not reached.
    std::string failure{};             ///< If set, the series has stopped and does not count.

    [[nodiscard]] double median_ns() const;
    /// Half of the range, as a fraction of the median.
    [[nodiscard]] double spread() const;
};

struct Ratio {
    std::string_view peer;
    double value;  ///< rwflow's median over the peer's.
};

struct Row {
    std::string_view pattern;
    std::vector<Series> series;

    /// The contender's series with the lowest median; null if it has none that counts.
    [[nodiscard]] const Series* best_of(const Contender& contender) const;
    /// Nothing unless both rwflow and such a peer have a figure.
    [[nodiscard]] std::optional<Ratio> ratio_to_best_peer(bool only_tracking) const;
};

struct ComparisonSettings {
    int workers = 0;
    int ops = 30'000;
    int rounds = 5;
};

/// One row for each pattern. The rows point into `contenders`.
std::vector<Row> compare(const std::vector<Contender>& contenders, const std::vector<std::string_view>& patterns,
                         const ComparisonSettings& settings);

}  // namespace rwflow::bench
