#include "tools/bench/scaling/measure.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <rwflow/gpu.hpp>
#include <utility>

#include "tools/bench/samples.hpp"
#include "tools/cli/result.hpp"

namespace rwflow::bench {
namespace {

using cli::Json;

/// What all cases of a part have in common.
struct ScalingPart {
    std::string_view name;
    const char* title;
    int decimals;
    std::optional<double> at_least{};
    std::optional<double> at_most{};
    const char* driver = "scaling";
    bool binds_openmp = false;  // That pins the main thread, from which oneTBB would then count one core.
};

constexpr std::array<ScalingPart, scaling_parts.size()> all_parts{{
    {"crowding", "Throughput with four times the workers, over that without", 2, 0.8},
    {"idle", "CPU use of an idle engine, in percent of a core", 3, {}, 0.1},
    {"lifetime", "Microseconds to create and destroy an engine", 0, {}, 1000},
    {"growth", "Time for ten times as much, over that for once", 1, {}, 11},
    {"latency", "Microseconds for a push and its wait while all workers have other work", 1},
    {"pushers", "Throughput of several pushing threads, over that of one", 2},
    {"shards", "Throughput of two pushing threads, over that of the same two held to one lock", 2},
    {"sharing", "Throughput of two engines at once, over that of one alone", 2},
    {"views", "Time for a push among many slices, over that among few", 2, {}, 2},
    {"piles", "Time for a pile ten times as large, over that for the small one", 1, {}, 12},
    {"footprint", "Peak memory for a pile ten times as large, over that for the small one", 1, {}, 12},
    {"backlog", "The most pending bytes, over their limit", 2, {}, 1.25},
    {"recursion", "Time for Fibonacci, over that of oneTBB", 2, {}, {}, "programs"},
    {"suspended", "What 100,000 suspended bodies take", 0, {}, {}, "programs"},
    {"heat", "Time of the heat solver, over that of OpenMP", 2, {}, {}, "programs", true},
    {"gradients", "Time of conjugate gradients, over that of OpenMP", 2, {}, {}, "programs", true},
    {"launch-time", "Nanoseconds for an operation on a GPU, if CUDA takes none", 0, {}, 400, "gpu-share"},
    {"tiny-calls", "Events and waits for each kernel of 5 microseconds", 2, {}, 1, "gpu-share"},
    {"long-calls", "Events and waits for each kernel of 20 microseconds", 2, {}, 1, "gpu-share"},
}};

/// The numbers of a driver's result. Only a ratio comes with the two times, in nanoseconds for an operation.
enum ScalingFigure : std::size_t { shown, base_time, varied_time };

struct ScalingCase {
    std::string_view part;
    const char* name;
    const char* description;
    std::optional<double> at_most{};  // In place of the target of its part.
    Samples samples{};
};

std::vector<ScalingCase> all_cases() {
    std::vector<ScalingCase> cases{
        {"crowding", "chain", "One chain"},
        {"crowding", "wide", "1,024 chains"},
        {"crowding", "fanout", "Fan-out"},
        {"crowding", "stencil", "Stencil"},
        {"crowding", "random", "Random"},
        {"crowding", "cholesky", "Cholesky's graph"},
        {"crowding", "working", "Stencil with bodies of some microseconds"},
        {"idle", "drained", "After its work has ended"},
        {"idle", "pending", "While operations wait for a Completion"},
        {"lifetime", "unused", "With no operation"},
        {"lifetime", "used", "With one operation and its wait"},
        {"growth", "operations", "Operations"},
        {"growth", "variables", "Variables"},
        {"growth", "readers", "Readers of one variable, from 500 to 5,000"},
        {"growth", "inputs", "Inputs of one operation, from 100 to 1,000"},
        {"latency", "plain", "With no priority"},
        {"latency", "urgent", "With a priority"},
        {"pushers", "buffers-2", "Two, on buffers of their own"},
        {"pushers", "buffers-held-2", "Two, on buffers of their own, while nothing runs"},
        {"pushers", "disjoint-2", "Two, on variables of their own"},
        {"pushers", "disjoint-held-2", "Two, on variables of their own, while nothing runs"},
        {"pushers", "disjoint-4", "Four, on variables of their own"},
        {"pushers", "shared-2", "Two, on the same variables"},
        {"pushers", "shared-4", "Four, on the same variables"},
        {"shards", "buffers-2", "On buffers of their own"},
        {"shards", "buffers-held-2", "On buffers of their own, while nothing runs"},
        {"shards", "disjoint-2", "On variables of their own"},
        {"shards", "disjoint-held-2", "On variables of their own, while nothing runs"},
        {"sharing", "engines", "In one process"},
        {"sharing", "engines-working", "In one process, with bodies of some microseconds"},
        {"sharing", "processes", "In two processes"},
        {"sharing", "processes-working", "In two processes, with bodies of some microseconds"},
        {"views", "short-lived", "On a slice that is made, written and dropped"},
        {"views", "dropped", "On the whole, after the slices were dropped"},
        {"views", "pending-kept", "On a kept slice, beside pending ones"},
        {"views", "pending-new", "On a new slice, beside pending ones"},
        {"backlog", "slow", "Behind a body of some seconds"},
        {"recursion", "tasks", "On Task and all", 0.5},
        {"recursion", "waits", "With pushes and blocking waits", 3},
        {"suspended", "bytes", "Bytes each, beside the body's frame", 1000},
        {"suspended", "threads", "Threads beside the workers", 0},
        {"heat", "128", "128 x 128", 1.5},
        {"heat", "1024", "1,024 x 1,024", 1},
        {"heat", "4096", "4,096 x 4,096, which is larger than the cache", 0.67},
        {"gradients", "128", "128 x 128 unknowns", 1.5},
        {"gradients", "1024", "1,024 x 1,024 unknowns", 1},
        {"gradients", "2048", "2,048 x 2,048 unknowns", 1},
    };
    for (const std::string_view part : {"piles", "footprint"}) {
        cases.insert(cases.end(), {{part, "waiting-bodies", "Bodies that wait for the blocking lane"},
                                   {part, "commutes", "Commutes on pairs of three variables"},
                                   {part, "resources", "Operations on pairs of three resources"},
                                   {part, "failed-groups", "Failed groups"},
                                   {part, "replays", "Live replays"},
                                   {part, "nested-waits", "Nested waits"},
                                   {part, "nested-groups", "Nested groups"},
                                   {part, "nested-errors", "An error from the bottom of nested waits"}});
    }
    for (const std::string_view part : {"launch-time", "tiny-calls", "long-calls"}) {
        const std::optional<double> on_chains = part != "launch-time" ? std::optional{0.1} : std::nullopt;
        cases.insert(cases.end(), {{part, "chain", "One chain", on_chains},
                                   {part, "wide", "1,024 chains", on_chains},
                                   {part, "fanout", "Fan-out"},
                                   {part, "stencil", "Stencil"},
                                   {part, "random", "Random"},
                                   {part, "cholesky", "Cholesky's graph"}});
    }
    return cases;
}

Json number_or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json report_case(const ScalingPart& part, const ScalingCase& each, cli::Result& result) {
    constexpr int description_columns = 52;
    constexpr int figure_columns = 9;
    result.text += fmt::format("  {:<{}}", each.description, description_columns);
    if (each.samples.failed()) {
        result.text += "failed: " + each.samples.failure() + '\n';
        if (result.failure.empty()) {
            result.failure = fmt::format("the case {} of {}: {}", each.name, part.name, each.samples.failure());
        }
        return {{"description", each.description}, {"failure", each.samples.failure()}};
    }
    const double median = each.samples.median(shown);
    const double spread = each.samples.spread(shown);
    const std::optional<double> at_most = each.at_most ? each.at_most : part.at_most;
    const bool meets_target = median >= part.at_least.value_or(median) && median <= at_most.value_or(median);
    result.text += fmt::format("{:>{}.{}f} ±{}%", median, figure_columns, part.decimals, std::lround(100 * spread));
    Json json = each.samples.json("", shown);
    json.update({{"description", each.description},
                 {"at_most", number_or_null(at_most)},
                 {"meets_target", part.at_least || at_most ? Json(meets_target) : Json()}});
    if (each.samples.figure_count() > varied_time) {
        const double base_ns = each.samples.median(base_time);
        const double varied_ns = each.samples.median(varied_time);
        result.text += fmt::format("  (from {} to {} ns each)", std::llround(base_ns), std::llround(varied_ns));
        json.update({{"base_ns", base_ns}, {"varied_ns", varied_ns}});
    }
    result.text += each.at_most ? fmt::format("  (target: at most {:g})", *each.at_most) : "";
    result.text += meets_target ? "\n" : "  misses the target\n";
    return json;
}

Json report_part(const ScalingPart& part, const std::vector<ScalingCase>& cases, cli::Result& result) {
    result.text += fmt::format("\n{}: {}{}\n", part.name, part.title,
                               part.at_least  ? fmt::format(" (target: at least {:g})", *part.at_least)
                               : part.at_most ? fmt::format(" (target: at most {:g})", *part.at_most)
                                              : "");
    Json figures = Json::object();
    for (const ScalingCase& each : cases) {
        if (each.part == part.name) {
            figures[each.name] = report_case(part, each, result);
        }
    }
    return {{"title", part.title},
            {"decimals", part.decimals},
            {"at_least", number_or_null(part.at_least)},
            {"at_most", number_or_null(part.at_most)},
            {"cases", std::move(figures)}};
}

}  // namespace

void measure_scaling(const std::vector<std::string_view>& parts, const ComparisonSettings& settings,
                     int timeout_seconds, cli::Result& result) {
    const auto is_chosen = [&](std::string_view part) {
        const bool needs_cuda =
            std::ranges::find(all_parts, part, &ScalingPart::name)->driver == std::string_view{"gpu-share"};
        return std::ranges::find(parts, part) != parts.end() && (!needs_cuda || find_gpus().runtime_version != 0);
    };
    std::vector<ScalingCase> cases = all_cases();
    std::erase_if(cases, [&](const ScalingCase& each) { return !is_chosen(each.part); });

    const std::vector<std::string> bound{"OMP_PLACES=cores", "OMP_PROC_BIND=spread"};
    std::vector<std::vector<Turn>> turns;
    turns.reserve(cases.size());
    for (ScalingCase& each : cases) {
        const ScalingPart& part = *std::ranges::find(all_parts, each.part, &ScalingPart::name);
        const Driver driver =
            own_driver(part.driver, timeout_seconds, part.binds_openmp ? bound : std::vector<std::string>{});
        turns.push_back({[&, driver](int) {
            each.samples.take(
                driver,
                {std::string{each.part}, each.name, std::to_string(settings.ops), std::to_string(settings.workers)},
                {.may_be_zero = true});
        }});
    }
    run_rounds("measuring single cases", settings.rounds, turns);

    result.text += "\nSingle cases: " + describe_rounds(settings.rounds) + ".\n";
    Json json = Json::object();
    for (const ScalingPart& part : all_parts) {
        if (is_chosen(part.name)) {
            json[part.name] = report_part(part, cases, result);
        }
    }
    result.json["scaling"] = std::move(json);
}

}  // namespace rwflow::bench
