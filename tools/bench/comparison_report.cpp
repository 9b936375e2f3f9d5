#include "tools/bench/comparison_report.hpp"

#include <cmath>
#include <iomanip>
#include <sstream>
#include <utility>

namespace rwflow::bench {
namespace {

using cli::Json;

constexpr int pattern_columns = 10;
constexpr int median_columns = 8;
constexpr int spread_columns = 5;
constexpr int ratio_columns = 10;

void print_cell(std::ostream& out, const Row& row, const Contender& contender) {
    std::string median = "-";
    std::string spread;
    if (const Series* best = row.best_of(contender)) {
        median = std::isfinite(best->median_ns()) ? std::to_string(std::llround(best->median_ns())) : "never";
        if (best->samples_ns.size() > 1 && std::isfinite(best->median_ns())) {
            spread = (best->spread() < 9.995 ? std::to_string(std::lround(100 * best->spread())) : "many") + '%';
        }
    } else {
        for (const Series& series : row.series) {
            median = series.contender == &contender ? "failed" : median;
        }
    }
    // The sign takes one column and two bytes, so it stays out of the padded field.
    out << ' ' << std::right << std::setw(median_columns) << median << (spread.empty() ? "  " : " ±") << std::left
        << std::setw(spread_columns - 1) << spread;
}

void print_ratio(std::ostream& out, const std::optional<Ratio>& ratio) {
    out << std::right << std::setw(ratio_columns);
    if (ratio) {
        out << std::fixed << std::setprecision(2) << ratio->value;
    } else {
        out << '-';
    }
}

std::string table(const std::vector<Contender>& contenders, const std::vector<Row>& rows,
                  const ComparisonSettings& settings) {
    const bool has_peers = contenders.size() > 1;
    std::ostringstream out;
    out << "Runtimes: ";
    for (const Contender& contender : contenders) {
        out << (contender.is_peer() ? ", " : "") << contender.version;
    }
    out << "\n\nNanoseconds per operation: the median of " << settings.rounds
        << (settings.rounds == 1 ? " round" : " rounds ± half of their range") << ". Lower is better.\n\n"
        << std::string(pattern_columns, ' ');
    for (const Contender& contender : contenders) {
        out << ' ' << std::setw(median_columns) << contender.traits.name << std::string(1 + spread_columns, ' ');
    }
    if (has_peers) {
        out << std::setw(ratio_columns) << "/tracking" << std::setw(ratio_columns) << "/any";
    }
    out << '\n';
    for (const Row& row : rows) {
        out << std::left << std::setw(pattern_columns) << row.pattern;
        for (const Contender& contender : contenders) {
            print_cell(out, row, contender);
        }
        if (has_peers) {
            print_ratio(out, row.ratio_to_best_peer(true));
            print_ratio(out, row.ratio_to_best_peer(false));
        }
        out << '\n';
    }
    out << '\n';
    if (has_peers) {
        out << "/tracking  rwflow's time over that of the best peer that also derives its dependencies\n"
               "/any       the same over the best of all peers; tbb and taskflow are handed their edges\n";
    }
    for (const Row& row : rows) {
        if (row.pattern == "roundtrip" && has_peers) {
            out << "roundtrip  leaves out the peers that would run the body on the waiting thread\n";
        } else if (row.pattern == "metg") {
            out << "metg       the smallest operation, in core time, that still gives 50% efficiency\n"
                   "           (\"never\" if no size does, as when something else is using the cores)\n";
        }
    }
    return out.str();
}

Json ratio_json(const std::optional<Ratio>& ratio) {
    return ratio ? Json{Json::Object{{"peer", ratio->peer}, {"ratio", ratio->value}}} : Json{};
}

Json row_json(const Row& row, const std::vector<Contender>& contenders) {
    Json::Object times;
    for (const Contender& contender : contenders) {
        if (const Series* best = row.best_of(contender)) {
            times.emplace_back(contender.traits.name, Json::Object{{"median_ns", best->median_ns()},
                                                                   {"spread", best->spread()},
                                                                   {"samples_ns", Json::array_of(best->samples_ns)},
                                                                   {"workers", best->workers}});
        }
    }
    return Json::Object{{"times", std::move(times)},
                        {"best_tracking_peer", ratio_json(row.ratio_to_best_peer(true))},
                        {"best_peer", ratio_json(row.ratio_to_best_peer(false))}};
}

void report_failures(const std::vector<Row>& rows, cli::Result& result) {
    Json::Array failures;
    for (const Row& row : rows) {
        for (const Series& series : row.series) {
            if (series.failure.empty()) {
                continue;
            }
            const std::string_view name = series.contender->traits.name;
            const std::string message = std::string{name} + " on " + std::string{row.pattern} + " with " +
                                        std::to_string(series.workers) +
                                        (series.workers == 1 ? " worker: " : " workers: ") + series.failure;
            result.text += "Failed: " + message + '\n';
            failures.emplace_back(Json::Object{
                {"runtime", name}, {"pattern", row.pattern}, {"workers", series.workers}, {"reason", series.failure}});
            if (!series.contender->is_peer() && result.failure.empty()) {
                result.failure = message;
            }
        }
    }
    result.json.emplace_back("failures", std::move(failures));
}

}  // namespace

void report_comparison(const Field& field, const std::vector<Row>& rows, const ComparisonSettings& settings,
                       cli::Result& result) {
    result.text += table(field.contenders, rows, settings);

    Json::Object versions;
    for (const Contender& contender : field.contenders) {
        versions.emplace_back(contender.traits.name, contender.version);
    }
    Json::Object left_out;
    for (const Absence& absence : field.left_out) {
        result.text += "Left out " + std::string{absence.name} + ": " + absence.reason + '\n';
        left_out.emplace_back(absence.name, absence.reason);
    }
    Json::Object patterns;
    for (const Row& row : rows) {
        patterns.emplace_back(row.pattern, row_json(row, field.contenders));
    }
    result.json.insert(result.json.end(), {{"ops", settings.ops},
                                           {"rounds", settings.rounds},
                                           {"runtimes", std::move(versions)},
                                           {"left_out", std::move(left_out)},
                                           {"patterns", std::move(patterns)}});
    report_failures(rows, result);
}

}  // namespace rwflow::bench
