#include "tools/bench/comparison_report.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iterator>
#include <sstream>
#include <utility>

namespace rwflow::bench {
namespace {

using cli::Json;

constexpr int median_columns = 8;
constexpr int spread_columns = 5;
constexpr int ratio_columns = 10;

void print_cell(std::ostream& out, const Row& row, const Contender& contender, const ShowMedian& show) {
    std::string median = "-";
    std::string spread;
    if (const Series* best = row.best_of(contender)) {
        median = std::isfinite(best->samples.median()) ? show(row, best->samples.median()) : "never";
        if (best->samples.rounds() > 1 && std::isfinite(best->samples.median())) {
            spread =
                (best->samples.spread() < 9.995 ? std::to_string(std::lround(100 * best->samples.spread())) : "many") +
                '%';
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

std::string legend(const std::vector<Row>& rows, bool has_peers) {
    std::string text = "/bare      the time on buffers over that on bare variables\n";
    if (has_peers) {
        text +=
            "/tracking  rwflow's time over that of the best peer that also derives its dependencies\n"
            "/any       the same over the best of all peers; tbb and taskflow are handed their edges\n";
    }
    for (const Row& row : rows) {
        if (row.pattern == "roundtrip" && has_peers) {
            text += "roundtrip  leaves out the peers that would run the body on the waiting thread\n";
        } else if (row.pattern == "eager") {
            text +=
                "eager      each operation reads the last buffer and overwrites a new one; on bare variables, a "
                "chain\n";
        } else if (row.pattern == "wakeup") {
            text += "wakeup     a round trip after 2 ms with nothing to do\n";
        } else if (row.pattern == "metg") {
            text +=
                "metg       the smallest operation, in core time, that still gives 50% efficiency\n"
                "           (\"never\" if no size does, as when something else is using the cores)\n";
        } else if (row.pattern == "captured-chain") {
            text += "captured-  the graph is built once, off the clock, and run again and again\n";
        }
    }
    return text;
}

Json ratio_json(const std::optional<Ratio>& ratio) {
    return ratio ? Json{Json::Object{{"peer", ratio->peer}, {"ratio", ratio->value}}} : Json{};
}

Json::Object peer_ratios_json(const Row& row, const Contender& own) {
    return {{"best_tracking_peer", ratio_json(row.ratio_to_best_peer(own, true))},
            {"best_peer", ratio_json(row.ratio_to_best_peer(own, false))}};
}

Json::Array report_failures(const std::vector<Row>& rows, cli::Result& result) {
    Json::Array failures;
    for (const Row& row : rows) {
        for (const Series& series : row.series) {
            if (!series.samples.failed()) {
                continue;
            }
            const std::string_view name = series.contender->traits.name;
            const std::string message = std::string{name} + " on " + row.pattern + " with " +
                                        std::to_string(series.workers) +
                                        (series.workers == 1 ? " worker: " : " workers: ") + series.samples.failure();
            result.text += "Failed: " + message + '\n';
            failures.emplace_back(Json::Object{{"runtime", name},
                                               {"pattern", row.pattern},
                                               {"workers", series.workers},
                                               {"reason", series.samples.failure()}});
            if (!series.contender->is_peer() && result.failure.empty()) {
                result.failure = message;
            }
        }
    }
    return failures;
}

}  // namespace

std::string table_of(const Field& field, const Contender& own, const std::vector<Row>& rows, const ShowMedian& show) {
    const bool has_peers = field.has_peers();
    const bool on_buffers = &own == field.on_buffers();
    std::vector<std::reference_wrapper<const Contender>> columns{own};
    std::ranges::copy_if(field.contenders, std::back_inserter(columns), &Contender::is_peer);
    int name_columns = 0;
    for (const Row& row : rows) {
        name_columns = std::max(name_columns, static_cast<int>(row.pattern.size()));
    }
    std::ostringstream out;
    out << std::string(name_columns, ' ');
    for (const Contender& contender : columns) {
        const std::string_view name = contender.is_peer() ? contender.traits.name : own_traits.name;
        out << ' ' << std::setw(median_columns) << name << std::string(1 + spread_columns, ' ');
    }
    if (has_peers) {
        out << std::setw(ratio_columns) << "/tracking" << std::setw(ratio_columns) << "/any";
    }
    if (on_buffers) {
        out << std::setw(ratio_columns) << "/bare";
    }
    out << '\n';
    for (const Row& row : rows) {
        out << std::left << std::setw(name_columns) << row.pattern;
        for (const Contender& contender : columns) {
            print_cell(out, row, contender, show);
        }
        if (has_peers) {
            print_ratio(out, row.ratio_to_best_peer(own, true));
            print_ratio(out, row.ratio_to_best_peer(own, false));
        }
        if (on_buffers) {
            print_ratio(out, row.ratio(own, field.own()));
        }
        out << '\n';
    }
    return out.str();
}

Json::Object series_json(const Series& series) {
    Json::Object json = series.samples.json("_ns");
    json.emplace_back("workers", series.workers);
    return json;
}

Json::Object row_json(const Row& row, const Field& field) {
    Json::Object times;
    for (const Contender& contender : field.contenders) {
        if (const Series* best = row.best_of(contender)) {
            times.emplace_back(contender.traits.name, series_json(*best));
        }
    }
    Json::Object json = peer_ratios_json(row, field.own());
    json.emplace(json.begin(), "times", std::move(times));
    if (const Contender* buffers = field.on_buffers()) {
        Json::Object ratios = peer_ratios_json(row, *buffers);
        ratios.emplace_back("bare", ratio_json(row.ratio(*buffers, field.own())));
        json.emplace_back("buffers", std::move(ratios));
    }
    return json;
}

std::string versions_of(const Field& field) {
    std::string text = field.own().version;
    for (const Contender& contender : field.contenders) {
        text += contender.is_peer() ? ", " + contender.version : "";
    }
    return text;
}

Json::Object versions_json(const Field& field) {
    Json::Object versions;
    for (const Contender& contender : field.contenders) {
        versions.emplace_back(contender.traits.name, contender.version);
    }
    return versions;
}

Json::Object report_absences(const Field& field, cli::Result& result) {
    Json::Object left_out;
    for (const Absence& absence : field.left_out) {
        result.text += "Left out " + std::string{absence.name} + ": " + absence.reason + '\n';
        left_out.emplace_back(absence.name, absence.reason);
    }
    return left_out;
}

void report_field(const Field& field, const std::vector<Row>& rows, Json::Object& json, cli::Result& result) {
    result.text += "Runtimes: " + versions_of(field) + '\n';
    json.emplace_back("runtimes", versions_json(field));
    json.emplace_back("left_out", report_absences(field, result));
    json.emplace_back("failures", report_failures(rows, result));
}

void report_comparison(const Field& field, const std::vector<Row>& rows, const ComparisonSettings& settings,
                       cli::Result& result) {
    const auto whole_ns = [](const Row&, double median_ns) { return std::to_string(std::llround(median_ns)); };
    result.text += "\nNanoseconds per operation: " + describe_rounds(settings.rounds) + ". Lower is better.\n";
    if (const Contender* buffers = field.on_buffers()) {
        result.text += "\nWith rwflow on buffers (Storage::push)\n" + table_of(field, *buffers, rows, whole_ns);
    }
    result.text += "\nWith rwflow on bare variables (Engine::push)\n" + table_of(field, field.own(), rows, whole_ns) +
                   '\n' + legend(rows, field.has_peers());
    Json::Object patterns;
    for (const Row& row : rows) {
        patterns.emplace_back(row.pattern, row_json(row, field));
    }
    result.json.insert(result.json.end(),
                       {{"ops", settings.ops}, {"rounds", settings.rounds}, {"patterns", std::move(patterns)}});
    report_field(field, rows, result.json, result);
}

}  // namespace rwflow::bench
