// The report as text and as JSON.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tools/cli/result.hpp"
#include "tools/commands/report/output.hpp"
#include "tools/commands/report/phrases.hpp"

namespace rwflow::report {
namespace {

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
    return fmt::format("  {:<20}{}\n", label, value);
}

std::string bar(double fraction) {
    constexpr std::size_t columns = 30;
    std::string text(static_cast<std::size_t>(std::lround(std::clamp(fraction, 0.0, 1.0) * columns)), '#');
    text.resize(columns, '.');
    return text;
}

std::string describe(const Process& process) {
    std::string text = process.threaded ? counted(process.workers, "worker") : "one thread";
    text += fmt::format(", {} of {}", process.granted_cpus, counted(process.machine_cpus, "CPU"));
    return process.quota_cpus > 0 ? fmt::format("{}, a quota of {:g}", text, process.quota_cpus) : text;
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
    std::string text = row(
        "operations", fmt::format("{}, with {}", cli::grouped(trace.ops.size()), counted(trace.edges.size(), "edge")));
    text += row("makespan", duration_text(trace.makespan_ns()));
    text += row("work", fmt::format("{}; the median operation takes {}", duration_text(analysis.work_ns),
                                    duration_text(analysis.median_cost_ns)));
    text += row("critical path", fmt::format("{}, in {}", duration_text(analysis.path.cost_ns),
                                             counted(analysis.path.ops.size(), "operation")));
    text += row("parallelism", fmt::format("{:.2f}", analysis.parallelism()));
    if (analysis.peak_bytes > 0) {
        text += row("peak memory", size_text(analysis.peak_bytes) +
                                       (analysis.budget_bytes > 0 ? " of " + size_text(analysis.budget_bytes) : ""));
    }
    if (trace.processes.size() == 1) {
        return text + row("engine", describe(trace.processes.front()));
    }
    text += row("messages", cli::grouped(trace.messages));
    const std::vector<Totals> totals = totals_by_process(trace);
    for (std::size_t index = 0; index < totals.size(); ++index) {
        const Process& process = trace.processes[index];
        text += row(process.label + ' ', fmt::format("{}, busy for {}; {}", counted(totals[index].ops, "operation"),
                                                     duration_text(totals[index].body_ns), describe(process)));
    }
    return text;
}

std::string traffic_text(const Report& report) {
    std::string text;
    for (const PlaceTraffic& place : report.analysis.traffic) {
        const std::string& label = report.trace.processes[place.process].label;
        text += fmt::format("\nData moved to and from {}{}\n", place.device == 0 ? "the disk" : place.name(),
                            label.empty() ? "" : ", in " + label);
        const std::optional<double> least = place.least_loaded_bytes;
        text += row("loaded",
                    size_text(place.loaded_bytes) + (least ? "; Belady's rule would load " + size_text(*least) : ""));
        text += row("stored", size_text(place.stored_bytes));
        text += row("time", fmt::format("{}, which lengthened the run by {}", duration_text(place.moving_ns),
                                        duration_text(place.lost_ns)));
        for (const LargerBudget& each : place.larger) {
            text += row(
                "with " + size_text(each.budget_bytes),
                fmt::format("{} as fast, with {} of the traffic", times(each.speedup), percent(each.traffic_share)));
        }
    }
    return text;
}

/// A damaged trace may have any sum of sizes.
std::int64_t whole(double bytes) { return static_cast<std::int64_t>(std::min(bytes, 0x1p62)); }

Json traffic_json(const Analysis& analysis) {
    Json places = Json::array();
    for (const PlaceTraffic& place : analysis.traffic) {
        Json larger = Json::array();
        for (const LargerBudget& each : place.larger) {
            larger.push_back({{"budget_bytes", whole(each.budget_bytes)},
                              {"least_loaded_bytes", whole(each.least_loaded_bytes)},
                              {"traffic_share", each.traffic_share},
                              {"speedup", each.speedup}});
        }
        const std::optional<double> least = place.least_loaded_bytes;
        places.push_back({{"place", place.name()},
                          {"process", place.process},
                          {"loaded_bytes", whole(place.loaded_bytes)},
                          {"stored_bytes", whole(place.stored_bytes)},
                          {"least_loaded_bytes", least ? Json(whole(*least)) : Json()},
                          {"budget_bytes", place.budget_bytes > 0 ? Json(whole(place.budget_bytes)) : Json()},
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
    text += fmt::format("\nWhere the time of {} went\n", counted(analysis.cores, "core"));
    for (const Share& share : verdict.shares) {
        if (share.fraction >= 0.005 || share.limit == Limit::nothing) {
            text += row(share.label, fmt::format("{}{:>6}", bar(share.fraction), percent(share.fraction)));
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
        text += fmt::format("{:>11}{:>11}{:>11}{:>11}  {}\n", duration_text(kind.cost_ns), cli::grouped(kind.ops),
                            duration_text(kind.cost_ns / static_cast<double>(kind.ops)),
                            duration_text(kind.critical_ns), named(kind.name, trace.location_of(kind.longest)));
    }
    return text;
}

Json to_json(const Report& report) {
    const auto& [trace, analysis, verdict] = report;
    Json shares = Json::object();
    for (const Share& share : verdict.shares) {
        shares[share.limit == Limit::nothing ? "busy" : key_of(share.limit)] = share.fraction;
    }
    Json speedups = Json::array();
    for (const Prediction& each : analysis.predictions) {
        speedups.push_back({{"cores", each.cores > 0 ? Json(each.cores) : Json()}, {"speedup", each.speedup}});
    }
    Json costliest = Json::array();
    for (const Kind& kind : first(analysis.kinds.list, listed)) {
        costliest.push_back({{"name", kind.name},
                             {"location", trace.location_of(kind.longest)},
                             {"ops", kind.ops},
                             {"seconds", seconds(kind.cost_ns)},
                             {"longest_seconds", seconds(trace.ops[kind.longest].cost_ns())},
                             {"critical_seconds", seconds(kind.critical_ns)}});
    }
    Json path = Json::array();
    for (const Index op : first(analysis.path.ops, listed_path_ops)) {
        path.push_back({{"name", trace.name_of(op)}, {"seconds", seconds(trace.ops[op].cost_ns())}});
    }
    Json variables = Json::array();
    for (const PathVariable& each : first(analysis.path.variables, listed)) {
        variables.push_back(
            {{"name", trace.variables[each.variable]}, {"edges", each.edges}, {"seconds", seconds(each.cost_ns)}});
    }
    Json processes = Json::array();
    const std::vector<Totals> totals = totals_by_process(trace);
    for (std::size_t index = 0; index < totals.size(); ++index) {
        const Process& process = trace.processes[index];
        processes.push_back({{"file", process.path},
                             {"program", process.program},
                             {"rank", process.rank >= 0 ? Json(process.rank) : Json()},
                             {"workers", process.workers},
                             {"granted_cpus", process.granted_cpus},
                             {"machine_cpus", process.machine_cpus},
                             {"quota_cpus", process.quota_cpus > 0 ? Json(process.quota_cpus) : Json()},
                             {"ops", totals[index].ops},
                             {"busy_seconds", seconds(totals[index].body_ns)}});
    }
    const auto with = [&ops = trace.ops](Status status) { return std::ranges::count(ops, status, &Op::status); };
    return {{"verdict", key_of(verdict.limit)},
            {"subject", verdict.subject.empty() ? Json() : Json(verdict.subject)},
            {"headline", verdict.headline},
            {"evidence", verdict.evidence},
            {"advice", verdict.advice},
            {"warnings", verdict.warnings},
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
            {"budget_bytes", analysis.budget_bytes > 0 ? Json(whole(analysis.budget_bytes)) : Json()},
            {"shares", std::move(shares)},
            {"speedups", std::move(speedups)},
            {"traffic", traffic_json(analysis)},
            {"costliest", std::move(costliest)},
            {"critical_variables", std::move(variables)},
            {"critical_path", std::move(path)},
            {"processes", std::move(processes)}};
}

std::string page_json(const Report& report) {
    Json shares = Json::array();
    for (const Share& share : report.verdict.shares) {
        shares.push_back({{"limit", key_of(share.limit)}, {"label", share.label}, {"fraction", share.fraction}});
    }
    Json tracks = Json::array();
    for (const Track& track : report.trace.tracks) {
        tracks.push_back({{"name", track.name},
                          {"process", track.process},
                          {"label", report.trace.processes[track.process].label},
                          {"role", static_cast<int>(track.role)},
                          {"index", track.index},
                          {"device", track.device}});
    }
    return cli::dump({{"report", to_json(report)}, {"shares", std::move(shares)}, {"tracks", std::move(tracks)}});
}

}  // namespace rwflow::report
