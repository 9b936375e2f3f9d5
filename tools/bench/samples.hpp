// How every part of `rwflow bench` gathers its figures: from fresh drivers, in interleaved rounds.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/bench/driver.hpp"
#include "tools/cli/fwd.hpp"

namespace rwflow::bench {

/// What a driver's result must consist of. Infinity counts as a figure.
struct Expected {
    std::size_t least_figures = 1;
    bool may_be_zero = false;
};

/// The results of one measurement, one for each round. A result has one figure or several, known by their index.
class Samples {
public:
    /// Runs the driver once. The first failure stops the measurement, which then does not count.
    void take(const Driver& driver, std::vector<std::string> arguments, Expected expected = {});

    [[nodiscard]] bool failed() const noexcept { return !failure_.empty(); }
    [[nodiscard]] const std::string& failure() const noexcept { return failure_; }

    // These need a measurement that has been taken, and has not failed.

    [[nodiscard]] std::size_t figure_count() const noexcept { return figures_.size(); }
    [[nodiscard]] std::size_t rounds() const { return figures_.at(0).size(); }
    [[nodiscard]] double median(std::size_t figure = 0) const;
    /// Half of the range, as a fraction of the median. 0 if the median is 0.
    [[nodiscard]] double spread(std::size_t figure = 0) const;
    /// The keys `median`, `spread` and `samples`. The first and the last end in `unit`, such as "_ns".
    [[nodiscard]] cli::Json json(const std::string& unit, std::size_t figure = 0) const;

private:
    std::vector<std::vector<double>> figures_;
    std::string failure_;
};

/// Takes one sample.
using Turn = std::function<void(int round)>;

/// Each round goes through all groups, so a disturbance of a few seconds spoils at most one sample of a measurement.
/// A group holds the turns that are compared with each other, and their order rotates. `label` names the progress bar.
void run_rounds(std::string label, int rounds, const std::vector<std::vector<Turn>>& groups);

/// How a report names its figures, such as "the median of 1 round".
std::string describe_rounds(int rounds);

}  // namespace rwflow::bench
