#include "tools/bench/comparison_report.hpp"
#include "tools/cli/result.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

namespace rwflow::bench {
namespace {

using cli::Json;

constexpr int median_columns = 8;
constexpr int spread_columns = 5;
constexpr int ratio_columns = 10;

std::string cell_text(const Row& row, const Contender& contender, const ShowMedian& show) {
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
    return fmt::format(" {:>{}} {:<{}}", median, median_columns, spread.empty() ? "" : "±" + spread, spread_columns);
}

std::string ratio_text(const std::optional<Ratio>& ratio) {
    return fmt::format("{:>{}}", ratio ? fmt::format("{:.2f}", ratio->value) : "-", ratio_columns);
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
    return ratio ? Json{{"peer", ratio->peer}, {"ratio", ratio->value}} : Json();
}

Json peer_ratios_json(const Row& row, const Contender& own) {
    return {{"best_tracking_peer", ratio_json(row.ratio_to_best_peer(own, true))},
            {"best_peer", ratio_json(row.ratio_to_best_peer(own, false))}};
}

Json report_failures(const std::vector<Row>& rows, cli::Result& result) {
    Json failures = Json::array();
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
            failures.push_back({{"runtime", name},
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
    std::string text(name_columns, ' ');
    for (const Contender& contender : columns) {
        const std::string_view name = contender.is_peer() ? contender.traits.name : own_traits.name;
        text += fmt::format(" {:>{}} {:{}}", name, median_columns, "", spread_columns);
    }
    if (has_peers) {
        text += fmt::format("{1:>{0}}{2:>{0}}", ratio_columns, "/tracking", "/any");
    }
    if (on_buffers) {
        text += fmt::format("{:>{}}", "/bare", ratio_columns);
    }
    text += '\n';
    for (const Row& row : rows) {
        text += fmt::format("{:<{}}", row.pattern, name_columns);
        for (const Contender& contender : columns) {
            text += cell_text(row, contender, show);
        }
        if (has_peers) {
            text += ratio_text(row.ratio_to_best_peer(own, true));
            text += ratio_text(row.ratio_to_best_peer(own, false));
        }
        if (on_buffers) {
            text += ratio_text(row.ratio(own, field.own()));
        }
        text += '\n';
    }
    return text;
}

Json series_json(const Series& series) {
    Json json = series.samples.json("_ns");
    json["workers"] = series.workers;
    return json;
}

Json row_json(const Row& row, const Field& field) {
    Json times = Json::object();
    for (const Contender& contender : field.contenders) {
        if (const Series* best = row.best_of(contender)) {
            times[contender.traits.name] = series_json(*best);
        }
    }
    Json json{{"times", std::move(times)}};
    json.update(peer_ratios_json(row, field.own()));
    if (const Contender* buffers = field.on_buffers()) {
        Json ratios = peer_ratios_json(row, *buffers);
        ratios["bare"] = ratio_json(row.ratio(*buffers, field.own()));
        json["buffers"] = std::move(ratios);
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

Json versions_json(const Field& field) {
    Json versions = Json::object();
    for (const Contender& contender : field.contenders) {
        versions[contender.traits.name] = contender.version;
    }
    return versions;
}

Json report_absences(const Field& field, cli::Result& result) {
    Json left_out = Json::object();
    for (const Absence& absence : field.left_out) {
        result.text += "Left out " + std::string{absence.name} + ": " + absence.reason + '\n';
        left_out[absence.name] = absence.reason;
    }
    return left_out;
}

void report_field(const Field& field, const std::vector<Row>& rows, Json& json, cli::Result& result) {
    result.text += "Runtimes: " + versions_of(field) + '\n';
    json["runtimes"] = versions_json(field);
    json["left_out"] = report_absences(field, result);
    json["failures"] = report_failures(rows, result);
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
    Json patterns = Json::object();
    for (const Row& row : rows) {
        patterns[row.pattern] = row_json(row, field);
    }
    result.json.update({{"ops", settings.ops}, {"rounds", settings.rounds}, {"patterns", std::move(patterns)}});
    report_field(field, rows, result.json, result);
}

}  // namespace rwflow::bench
