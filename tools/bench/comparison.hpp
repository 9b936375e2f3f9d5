// Times patterns on every contender, in interleaved rounds.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/contenders.hpp"
#include "tools/bench/samples.hpp"

namespace rwflow::bench {

/// One contender's times on one pattern with one number of workers.
struct Series {
    const Contender* contender;
    int workers;
    Samples samples{};  ///< In nanoseconds. Infinity is a METG that was not reached.
};

struct Ratio {
    std::string_view peer;
    double value;  ///< rwflow's median over that of the contender named `peer`.
};

struct Row {
    std::string pattern;
    int size;  ///< The driver's second argument: operations, or the order of a matrix.
    std::vector<Series> series{};

    /// The contender's series with the lowest median; null if it has none that counts.
    [[nodiscard]] const Series* best_of(const Contender& contender) const;
    /// Nothing unless both `own` and such a peer have a figure.
    [[nodiscard]] std::optional<Ratio> ratio_to_best_peer(const Contender& own, bool only_tracking) const;
    /// Nothing unless both have a figure.
    [[nodiscard]] std::optional<Ratio> ratio(const Contender& own, const Contender& other) const;
};

struct ComparisonSettings {
    int workers = 0;
    int ops = 30'000;
    int rounds = 5;
};

/// The series of those contenders that can run `pattern`, which point into `contenders`.
/// With `try_fewer_workers`, a peer whose pusher is an extra thread gets a second series with one worker fewer.
Row plan_row(std::string pattern, int size, const std::vector<Contender>& contenders, int workers,
             bool try_fewer_workers);

void take_samples(std::vector<Row>& rows, int rounds);

}  // namespace rwflow::bench
