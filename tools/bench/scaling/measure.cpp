#include "tools/bench/scaling/measure.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "engine/base/text.hpp"
#include "tools/bench/statistics.hpp"
#include "tools/cli/concat.hpp"
#include "tools/cli/progress.hpp"

namespace rwflow::bench {
namespace {

using cli::concat;
using cli::fixed;
using cli::Json;

/// What all cases of a part have in common.
struct ScalingPart {
    std::string_view name;
    const char* title;
    int decimals;
    std::optional<double> at_least{};
    std::optional<double> at_most{};
};

constexpr std::array<ScalingPart, scaling_parts.size()> all_parts{{
    {"crowding", "Throughput with four times the workers, over that without", 2, 0.8},
    {"idle", "CPU use of an idle engine, in percent of a core", 3, {}, 0.1},
    {"lifetime", "Microseconds to create and destroy an engine", 0, {}, 1000},
    {"growth", "Time for ten times as much, over that for once", 1, {}, 11},
    {"latency", "Microseconds for a push and its wait while all workers have other work", 1},
    {"pushers", "Throughput of several pushing threads, over that of one", 2},
    {"sharing", "Throughput of two engines at once, over that of one alone", 2},
}};

struct ScalingCase {
    std::string_view part;
    const char* name;
    const char* description;
    /// Each round's figure. That of a ratio comes with the two times, in nanoseconds for an operation.
    std::vector<double> figures{};
    std::vector<double> base_ns{};
    std::vector<double> varied_ns{};
    std::string failure{};  ///< If set, the case has stopped and does not count.
};

std::vector<ScalingCase> all_cases() {
    return {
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
        {"pushers", "disjoint-2", "Two, on variables of their own"},
        {"pushers", "disjoint-4", "Four, on variables of their own"},
        {"pushers", "shared-2", "Two, on the same variables"},
        {"pushers", "shared-4", "Four, on the same variables"},
        {"sharing", "engines", "In one process"},
        {"sharing", "engines-working", "In one process, with bodies of some microseconds"},
        {"sharing", "processes", "In two processes"},
        {"sharing", "processes-working", "In two processes, with bodies of some microseconds"},
    };
}

void take_sample(const Driver& driver, const ComparisonSettings& settings, ScalingCase& each) try {
    const std::string answer =
        driver.ask({concat(each.part), each.name, concat(settings.ops), concat(settings.workers)});
    std::istringstream numbers{answer};
    if (!(numbers >> each.figures.emplace_back())) {
        throw DriverError{"gave " + detail::quote(answer) + " in place of its figures"};
    }
    if (double base_ns = 0, varied_ns = 0; numbers >> base_ns >> varied_ns) {
        each.base_ns.push_back(base_ns);
        each.varied_ns.push_back(varied_ns);
    }
} catch (const DriverError& error) {
    each.failure = error.what();
}

Json number_or_null(const std::optional<double>& value) { return value ? Json{*value} : Json{}; }

Json report_case(const ScalingPart& part, const ScalingCase& each, cli::Result& result) {
    constexpr int description_columns = 52;
    constexpr int figure_columns = 9;
    result.text += concat("  ", std::left, std::setw(description_columns), each.description);
    if (!each.failure.empty()) {
        result.text += "failed: " + each.failure + '\n';
        if (result.failure.empty()) {
            result.failure = concat("the case ", each.name, " of ", part.name, ": ", each.failure);
        }
        return Json::Object{{"description", each.description}, {"failure", each.failure}};
    }
    const double median = median_of(each.figures);
    const double spread = median > 0 ? spread_of(each.figures) : 0;
    const bool meets_target = median >= part.at_least.value_or(median) && median <= part.at_most.value_or(median);
    result.text +=
        concat(std::setw(figure_columns), fixed(median, part.decimals), " ±", std::lround(100 * spread), '%');
    Json::Object json{{"description", each.description},
                      {"median", median},
                      {"spread", spread},
                      {"samples", Json::array_of(each.figures)},
                      {"meets_target", part.at_least || part.at_most ? Json{meets_target} : Json{}}};
    if (!each.base_ns.empty()) {
        const double base_ns = median_of(each.base_ns);
        const double varied_ns = median_of(each.varied_ns);
        result.text += concat("  (from ", std::llround(base_ns), " to ", std::llround(varied_ns), " ns each)");
        json.insert(json.end(), {{"base_ns", base_ns}, {"varied_ns", varied_ns}});
    }
    result.text += meets_target ? "\n" : "  misses the target\n";
    return json;
}

Json report_part(const ScalingPart& part, const std::vector<ScalingCase>& cases, cli::Result& result) {
    result.text += concat('\n', part.name, ": ", part.title,
                          part.at_least  ? concat(" (target: at least ", *part.at_least, ')')
                          : part.at_most ? concat(" (target: at most ", *part.at_most, ')')
                                         : "",
                          '\n');
    Json::Object figures;
    for (const ScalingCase& each : cases) {
        if (each.part == part.name) {
            figures.emplace_back(each.name, report_case(part, each, result));
        }
    }
    return Json::Object{{"title", part.title},
                        {"decimals", part.decimals},
                        {"at_least", number_or_null(part.at_least)},
                        {"at_most", number_or_null(part.at_most)},
                        {"cases", std::move(figures)}};
}

}  // namespace

void measure_scaling(const std::vector<std::string_view>& parts, const ComparisonSettings& settings,
                     int timeout_seconds, cli::Result& result) {
    const Driver driver = own_driver("scaling", timeout_seconds);
    const auto is_chosen = [&](std::string_view part) { return std::ranges::find(parts, part) != parts.end(); };
    std::vector<ScalingCase> cases = all_cases();
    std::erase_if(cases, [&](const ScalingCase& each) { return !is_chosen(each.part); });

    cli::Progress progress{"measuring rwflow alone"};
    double runs = 0;
    for (int round = 0; round < settings.rounds; ++round) {
        for (ScalingCase& each : cases) {
            if (each.failure.empty()) {
                take_sample(driver, settings, each);
            }
            progress.show(++runs, static_cast<double>(cases.size()) * settings.rounds);
        }
    }

    result.text += "\nrwflow alone: " + describe_rounds(settings.rounds) + ".\n";
    Json::Object json;
    for (const ScalingPart& part : all_parts) {
        if (is_chosen(part.name)) {
            json.emplace_back(part.name, report_part(part, cases, result));
        }
    }
    result.json.emplace_back("scaling", std::move(json));
}

}  // namespace rwflow::bench
