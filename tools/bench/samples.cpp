#include "tools/bench/samples.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "engine/base/text.hpp"
#include "tools/bench/harness/rotation.hpp"
#include "tools/bench/harness/statistics.hpp"
#include "tools/cli/progress.hpp"
#include "tools/cli/result.hpp"

namespace rwflow::bench {
namespace {

/// @throws DriverError
std::vector<double> parse_figures(const std::string& result, Expected expected) {
    std::vector<double> figures;
    bool valid = true;
    std::istringstream words{result};
    for (std::string word; words >> word;) {
        char* end = nullptr;
        const double figure = figures.emplace_back(std::strtod(word.c_str(), &end));
        valid = valid && *end == '\0' && (expected.may_be_zero ? figure >= 0 : figure > 0);
    }
    if (!valid || figures.size() < expected.least_figures) {
        throw DriverError{"gave " + detail::quote(result) + " in place of its figures"};
    }
    return figures;
}

}  // namespace

void Samples::take(const Driver& driver, std::vector<std::string> arguments, Expected expected) {
    if (failed()) {
        return;
    }
    try {
        const std::vector<double> figures = parse_figures(driver.ask(std::move(arguments)), expected);
        figures_.resize(std::max(figures_.size(), figures.size()));
        for (std::size_t figure = 0; figure < figures.size(); ++figure) {
            figures_[figure].push_back(figures[figure]);
        }
    } catch (const DriverError& error) {
        failure_ = error.what();
    }
}

double Samples::median(std::size_t figure) const { return median_of(figures_.at(figure)); }

double Samples::spread(std::size_t figure) const {
    const auto [least, most] = std::ranges::minmax(figures_.at(figure));
    const double middle = median(figure);
    return middle > 0 ? (most - least) / 2 / middle : 0;
}

cli::Json Samples::json(const std::string& unit, std::size_t figure) const {
    return {{"median" + unit, median(figure)}, {"spread", spread(figure)}, {"samples" + unit, figures_.at(figure)}};
}

void run_rounds(std::string label, int rounds, const std::vector<std::vector<Turn>>& groups) {
    double total = 0;
    for (const std::vector<Turn>& group : groups) {
        total += static_cast<double>(group.size()) * rounds;
    }
    cli::Progress progress{std::move(label)};
    double done = 0;
    for (int round = 0; round < rounds; ++round) {
        for (const std::vector<Turn>& group : groups) {
            in_rotation(round, group.size(), [&](std::size_t turn) {
                group[turn](round);
                progress.show(++done, total);
            });
        }
    }
}

std::string describe_rounds(int rounds) {
    return "the median of " + std::to_string(rounds) + (rounds == 1 ? " round" : " rounds ± half of their range");
}

}  // namespace rwflow::bench
