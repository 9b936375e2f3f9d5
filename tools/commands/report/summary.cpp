// The report as text and as JSON.
#include <algorithm>
#include <cmath>

#include "tools/commands/report/output.hpp"
#include "tools/commands/report/phrases.hpp"

namespace rwflow::report {
namespace {

using cli::concat;
using cli::counted;
using cli::Json;

constexpr std::size_t listed = 20;
constexpr std::size_t printed = 5;
constexpr std::size_t listed_path_ops = 1000;

template <class Element>
std::span<const Element> first(const std::vector<Element>& list, std::size_t count) {
    return {list.data(), std::min(count, list.size())};
}

double seconds(double time_ns) { return time_ns / 1e9; }

std::string row(const std::string& label, const std::string& value) {
    return concat("  ", std::left, std::setw(20), label, value, '\n');
}

/// Columns are counted in characters, since a unit may be "µs".
std::string right(const std::string& text, std::size_t columns) {
    const auto length = static_cast<std::size_t>(
        std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0U) != 0x80; }));
    return std::string(columns - std::min(columns, length), ' ') + text;
}

std::string bar(double fraction) {
    constexpr std::size_t columns = 30;
    std::string text(static_cast<std::size_t>(std::lround(std::clamp(fraction, 0.0, 1.0) * columns)), '#');
    text.resize(columns, '.');
    return text;
}

std::string describe(const Process& process) {
    std::string text = process.threaded ? counted(process.workers, "worker") : "one thread";
    text += concat(", ", process.granted_cpus, " of ", counted(process.machine_cpus, "CPU"));
    return process.quota_cpus > 0 ? concat(text, ", a quota of ", process.quota_cpus) : text;
}

struct Totals {
    std::size_t ops = 0;
    double body_ns = 0;
};

std::vector<Totals> totals_by_process(const Trace& trace) {
    std::vector<Totals> totals(trace.processes.size());
    for (const Op& op : trace.ops) {
        Totals& sum = totals[trace.process_of(op)];
        sum = {sum.ops + 1, sum.body_ns + (op.on_core ? op.body_ns : 0)};
    }
    return totals;
}

std::string figures(const Report& report) {
    const auto& [trace, analysis, verdict] = report;
    std::string text =
        row("operations", concat(cli::grouped(trace.ops.size()), ", with ", counted(trace.edges.size(), "edge")));
    text += row("makespan", time_text(trace.makespan_ns()));
    text += row("work", concat(time_text(analysis.work_ns), "; the median operation takes ",
                               time_text(analysis.median_cost_ns)));
    text += row("critical path",
                concat(time_text(analysis.path.cost_ns), ", in ", counted(analysis.path.ops.size(), "operation")));
    text += row("parallelism", cli::fixed(analysis.parallelism(), 2));
    if (analysis.peak_bytes > 0) {
        text +=
            row("peak memory", cli::size_text(analysis.peak_bytes) +
                                   (analysis.budget_bytes > 0 ? " of " + cli::size_text(analysis.budget_bytes) : ""));
    }
    if (trace.processes.size() == 1) {
        return text + row("engine", describe(trace.processes.front()));
    }
    text += row("messages", cli::grouped(trace.messages));
    const std::vector<Totals> totals = totals_by_process(trace);
    for (std::size_t index = 0; index < totals.size(); ++index) {
        const Process& process = trace.processes[index];
        text += row(process.label + ' ', concat(counted(totals[index].ops, "operation"), ", busy for ",
                                                time_text(totals[index].body_ns), "; ", describe(process)));
    }
    return text;
}

std::string traffic_text(const Report& report) {
    using cli::size_text;
    std::string text;
    for (const PlaceTraffic& place : report.analysis.traffic) {
        const std::string& label = report.trace.processes[place.process].label;
        text += concat("\nData moved to and from ", place.device == 0 ? "the disk" : place.name(),
                       label.empty() ? "" : ", in " + label, '\n');
        const std::optional<double> least = place.least_loaded_bytes;
        text += row("loaded",
                    size_text(place.loaded_bytes) + (least ? "; Belady's rule would load " + size_text(*least) : ""));
        text += row("stored", size_text(place.stored_bytes));
        text +=
            row("time", concat(time_text(place.moving_ns), ", which lengthened the run by ", time_text(place.lost_ns)));
        for (const LargerBudget& each : place.larger) {
            text += row("with " + size_text(each.budget_bytes),
                        concat(times(each.speedup), " as fast, with ", percent(each.traffic_share), " of the traffic"));
        }
    }
    return text;
}

/// A damaged trace may have any sum of sizes.
std::int64_t whole(double bytes) { return static_cast<std::int64_t>(std::min(bytes, 0x1p62)); }

Json::Array traffic_json(const Analysis& analysis) {
    Json::Array places;
    for (const PlaceTraffic& place : analysis.traffic) {
        Json::Array larger;
        for (const LargerBudget& each : place.larger) {
            larger.emplace_back(Json::Object{{"budget_bytes", whole(each.budget_bytes)},
                                             {"least_loaded_bytes", whole(each.least_loaded_bytes)},
                                             {"traffic_share", each.traffic_share},
                                             {"speedup", each.speedup}});
        }
        const std::optional<double> least = place.least_loaded_bytes;
        places.emplace_back(
            Json::Object{{"place", place.name()},
                         {"process", place.process},
                         {"loaded_bytes", whole(place.loaded_bytes)},
                         {"stored_bytes", whole(place.stored_bytes)},
                         {"least_loaded_bytes", least ? Json{whole(*least)} : Json{}},
                         {"budget_bytes", place.budget_bytes > 0 ? Json{whole(place.budget_bytes)} : Json{}},
                         {"moving_seconds", seconds(place.moving_ns)},
                         {"lost_seconds", seconds(place.lost_ns)},
                         {"larger_budgets", std::move(larger)}});
    }
    return places;
}

}  // namespace

std::string to_text(const Report& report) {
    const auto& [trace, analysis, verdict] = report;
    std::string text = cli::wrapped("", verdict.headline + '.') + cli::wrapped("  ", verdict.evidence);
    for (const std::string& warning : verdict.warnings) {
        text += cli::wrapped("  Warning: ", warning);
    }
    text += "\nWhat to change\n";
    for (const std::string& advice : verdict.advice) {
        text += cli::wrapped("  - ", advice);
    }
    if (trace.ops.empty()) {
        return text;
    }

    text += "\nThe run\n" + figures(report);
    text += concat("\nWhere the time of ", counted(analysis.cores, "core"), " went\n");
    for (const Share& share : verdict.shares) {
        if (share.fraction >= 0.005 || share.limit == Limit::nothing) {
            text += row(share.label, bar(share.fraction) + right(percent(share.fraction), 6));
        }
    }
    text +=
        trace.processes.size() > 1 ? "\nSpeed-up to expect, by the cores of each process\n" : "\nSpeed-up to expect\n";
    for (const Prediction& prediction : std::span{analysis.predictions}.subspan(1)) {
        text += row(prediction.cores > 0 ? counted(prediction.cores, "core") : "any number", times(prediction.speedup));
    }
    text += traffic_text(report);
    text += "\nCostliest operations\n      total      count       mean    on path\n";
    for (const Kind& kind : first(analysis.kinds.list, printed)) {
        text += concat(right(time_text(kind.cost_ns), 11), right(cli::grouped(kind.ops), 11),
                       right(time_text(kind.cost_ns / static_cast<double>(kind.ops)), 11),
                       right(time_text(kind.critical_ns), 11), "  ", named(kind.name, trace.location_of(kind.longest)),
                       '\n');
    }
    return text;
}

Json::Object to_json(const Report& report) {
    const auto& [trace, analysis, verdict] = report;
    Json::Object shares;
    for (const Share& share : verdict.shares) {
        shares.emplace_back(share.limit == Limit::nothing ? "busy" : key_of(share.limit), share.fraction);
    }
    Json::Array speedups;
    for (const Prediction& each : analysis.predictions) {
        speedups.emplace_back(
            Json::Object{{"cores", each.cores > 0 ? Json{each.cores} : Json{}}, {"speedup", each.speedup}});
    }
    Json::Array costliest;
    for (const Kind& kind : first(analysis.kinds.list, listed)) {
        costliest.emplace_back(Json::Object{{"name", kind.name},
                                            {"location", trace.location_of(kind.longest)},
                                            {"ops", kind.ops},
                                            {"seconds", seconds(kind.cost_ns)},
                                            {"longest_seconds", seconds(trace.ops[kind.longest].cost_ns())},
                                            {"critical_seconds", seconds(kind.critical_ns)}});
    }
    Json::Array path;
    for (const Index op : first(analysis.path.ops, listed_path_ops)) {
        path.emplace_back(Json::Object{{"name", trace.name_of(op)}, {"seconds", seconds(trace.ops[op].cost_ns())}});
    }
    Json::Array variables;
    for (const PathVariable& each : first(analysis.path.variables, listed)) {
        variables.emplace_back(Json::Object{
            {"name", trace.variables[each.variable]}, {"edges", each.edges}, {"seconds", seconds(each.cost_ns)}});
    }
    Json::Array processes;
    const std::vector<Totals> totals = totals_by_process(trace);
    for (std::size_t index = 0; index < totals.size(); ++index) {
        const Process& process = trace.processes[index];
        processes.emplace_back(Json::Object{{"file", process.path},
                                            {"program", process.program},
                                            {"rank", process.rank >= 0 ? Json{process.rank} : Json{}},
                                            {"workers", process.workers},
                                            {"granted_cpus", process.granted_cpus},
                                            {"machine_cpus", process.machine_cpus},
                                            {"quota_cpus", process.quota_cpus > 0 ? Json{process.quota_cpus} : Json{}},
                                            {"ops", totals[index].ops},
                                            {"busy_seconds", seconds(totals[index].body_ns)}});
    }
    const auto with = [&ops = trace.ops](Status status) { return std::ranges::count(ops, status, &Op::status); };
    return {{"verdict", key_of(verdict.limit)},
            {"subject", verdict.subject.empty() ? Json{} : Json{verdict.subject}},
            {"headline", verdict.headline},
            {"evidence", verdict.evidence},
            {"advice", Json::array_of(verdict.advice)},
            {"warnings", Json::array_of(verdict.warnings)},
            {"complete", trace.complete},
            {"ops", trace.ops.size()},
            {"edges", trace.edges.size()},
            {"messages", trace.messages},
            {"failed_ops", with(Status::failed)},
            {"skipped_ops", with(Status::skipped)},
            {"unfinished_ops", with(Status::unfinished)},
            {"cores", analysis.cores},
            {"makespan_seconds", seconds(trace.makespan_ns())},
            {"work_seconds", seconds(analysis.work_ns)},
            {"median_op_seconds", seconds(analysis.median_cost_ns)},
            {"critical_path_seconds", seconds(analysis.path.cost_ns)},
            {"critical_path_ops", analysis.path.ops.size()},
            {"parallelism", analysis.parallelism()},
            {"peak_bytes", whole(analysis.peak_bytes)},
            {"budget_bytes", analysis.budget_bytes > 0 ? Json{whole(analysis.budget_bytes)} : Json{}},
            {"shares", std::move(shares)},
            {"speedups", std::move(speedups)},
            {"traffic", traffic_json(analysis)},
            {"costliest", std::move(costliest)},
            {"critical_variables", std::move(variables)},
            {"critical_path", std::move(path)},
            {"processes", std::move(processes)}};
}

}  // namespace rwflow::report
