#include "tools/bench/allocators/measure.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "engine/base/units.hpp"
#include "tools/bench/comparison_report.hpp"
#include "tools/bench/samples.hpp"
#include "tools/cli/result.hpp"

namespace rwflow::bench {
namespace {

using cli::Json;

constexpr std::size_t smallest_bytes = 16;
constexpr std::size_t largest_bytes = std::size_t{256} << 20;
constexpr double megabyte = 1e6;
/// An allocator that returns what is freed to the system has a page fault for every page that a recording touches.
constexpr double bytes_per_timeout = 5e9;
constexpr double max_timeout_seconds = 86'400;
constexpr int cell_columns = 10;

/// The numbers of a driver's result, in their order. The `sizes` part has only the first.
enum Figure : std::size_t { time_ns, resident_bytes, high_water_bytes, figure_count };

struct Case {
    std::string name;
    std::vector<std::string> arguments;
    std::vector<Samples> samples;  ///< One for each contender.
    std::size_t size_bytes = 0;    ///< Of a block, or the most that a recording has live.
    std::size_t best_fit_bytes = 0;
    std::size_t blocks = 0;
    double timeouts = 1;  ///< How many times `--timeout` a sample may take.

    [[nodiscard]] bool is_recording() const noexcept { return blocks != 0; }
    /// 0, which is rwflow, unless both it and a peer have a figure.
    [[nodiscard]] std::size_t best_peer(Figure figure) const {
        std::size_t best = 0;
        for (std::size_t peer = 1; peer < samples.size() && !samples[0].failed(); ++peer) {
            if (!samples[peer].failed() && (best == 0 || samples[peer].median(figure) < samples[best].median(figure))) {
                best = peer;
            }
        }
        return best;
    }
    [[nodiscard]] double ratio(Figure figure) const {
        return samples[0].median(figure) / samples[best_peer(figure)].median(figure);
    }
};

std::vector<Case> plan_cases(const AllocatorPlan& plan, std::size_t contenders, const std::filesystem::path& folder) {
    std::vector<Case> cases;
    for (std::size_t size = smallest_bytes; plan.sizes && size <= largest_bytes; size *= 4) {
        cases.push_back(
            {detail::size_text(size), {"size", std::to_string(size)}, std::vector<Samples>(contenders), size});
    }
    for (const Recording& recording : plan.recordings) {
        const std::filesystem::path path = folder / fmt::format("events-{}", cases.size());
        std::ofstream file{path};
        double touched_bytes = 0;
        for (const Event& event : recording.events) {
            touched_bytes += event.allocates ? static_cast<double>(event.size_bytes) * plan.passes : 0;
            file << event.allocates << ' ' << event.block << ' ' << event.size_bytes << '\n';
        }
        if (!file.flush()) {
            throw std::runtime_error{"cannot write " + path.string()};
        }
        cases.push_back({recording.name,
                         {"replay", path.string(), std::to_string(plan.passes)},
                         std::vector<Samples>(contenders),
                         peak_live_bytes(recording.events),
                         best_fit_bytes(recording.events),
                         recording.events.size() / 2,
                         1 + touched_bytes / bytes_per_timeout});
    }
    return cases;
}

void take_sample(Driver driver, const Case& each, Samples& samples) {
    driver.timeout_seconds = static_cast<int>(std::min(driver.timeout_seconds * each.timeouts, max_timeout_seconds));
    samples.take(driver, each.arguments,
                 {.least_figures = each.is_recording() ? figure_count : resident_bytes, .may_be_zero = true});
}

struct Table {
    const char* title;
    bool of_recordings;
    Figure figure;
    double unit;
};
constexpr std::array<Table, 3> tables{{
    {"Nanoseconds to allocate a block, touch each page and free it", false, time_ns, 1},
    {"Milliseconds for one pass over the lifetimes", true, time_ns, 1e6},
    {"Peak resident memory of that, in MB", true, resident_bytes, megabyte},
}};

std::string cell(const std::string& text) { return fmt::format(" {:>{}}", text, cell_columns); }

std::string cell(double value, int decimals) { return cell(fmt::format("{:.{}f}", value, decimals)); }

std::string cells_of(const Table& table, const Case& each) {
    std::string text;
    for (const Samples& samples : each.samples) {
        if (samples.failed()) {
            text += cell("failed") + "      ";
            continue;
        }
        const double value = samples.median(table.figure) / table.unit;
        const long percent = std::min(std::lround(100 * samples.spread(table.figure)), 999L);
        text += fmt::format("{} ±{:<4}", cell(value, value < 1000 ? 1 : 0), std::to_string(percent) + '%');
    }
    return text + (each.best_peer(table.figure) != 0 ? cell(each.ratio(table.figure), 2) : cell("-"));
}

std::string text_of(const Field& field, const std::vector<Case>& cases, int rounds) {
    std::string text = fmt::format("\nAllocators: {}\nEach figure is {}. Lower is better.\n", versions_of(field),
                                   describe_rounds(rounds));
    std::size_t name_columns = 0;
    for (const Case& each : cases) {
        name_columns = std::max(name_columns, each.name.size());
    }
    const auto add_row = [&](const std::string& name, const std::string& cells) {
        text += fmt::format("{:<{}}{}\n", name, name_columns, cells);
    };
    for (const Table& table : tables) {
        if ((table.of_recordings ? cases.back() : cases.front()).is_recording() != table.of_recordings) {
            continue;
        }
        text += fmt::format("\n{}\n", table.title);
        std::string heads;
        for (const Contender& contender : field.contenders) {
            heads += cell(std::string{contender.traits.name}) + "      ";
        }
        add_row("", heads + cell("/best"));
        for (const Case& each : cases) {
            if (each.is_recording() == table.of_recordings) {
                add_row(each.name, cells_of(table, each));
            }
        }
    }
    if (cases.back().is_recording()) {
        text += "\nHigh-water mark of the address space, in MB\n";
        add_row("", cell("peak live") + cell("best fit") + cell("rwflow") + cell("/best fit"));
    }
    for (const Case& each : cases) {
        if (each.is_recording() && !each.samples[0].failed()) {
            const double own = each.samples[0].median(high_water_bytes);
            const auto model = static_cast<double>(each.best_fit_bytes);
            add_row(each.name, cell(static_cast<double>(each.size_bytes) / megabyte, 1) + cell(model / megabyte, 1) +
                                   cell(own / megabyte, 1) + cell(own / model, 2));
        }
    }
    return text;
}

Json figure_json(const Field& field, const Case& each, Figure figure) {
    Json json = Json::object();
    for (std::size_t i = 0; i < each.samples.size(); ++i) {
        if (const Samples& samples = each.samples[i]; !samples.failed()) {
            json[field.contenders[i].traits.name] = samples.json("", figure);
        }
    }
    const std::size_t best = each.best_peer(figure);
    json["best_peer"] =
        best == 0 ? Json() : Json{{"peer", field.contenders[best].traits.name}, {"ratio", each.ratio(figure)}};
    return json;
}

Json case_json(const Field& field, const Case& each) {
    if (!each.is_recording()) {
        return {{"size_bytes", each.size_bytes}, {"time_ns", figure_json(field, each, time_ns)}};
    }
    const Samples& own = each.samples[0];
    return {{"name", each.name},
            {"blocks", each.blocks},
            {"peak_live_bytes", each.size_bytes},
            {"best_fit_bytes", each.best_fit_bytes},
            {"high_water_bytes", !own.failed() ? Json(std::llround(own.median(high_water_bytes))) : Json()},
            {"time_ns", figure_json(field, each, time_ns)},
            {"peak_resident_bytes", figure_json(field, each, resident_bytes)}};
}

void report(const Field& field, const std::vector<Case>& cases, const AllocatorPlan& plan, cli::Result& result) {
    result.text += text_of(field, cases, plan.rounds);
    Json left_out = report_absences(field, result);
    Json sizes = Json::array();
    Json recordings = Json::array();
    Json failures = Json::array();
    for (const Case& each : cases) {
        (each.is_recording() ? recordings : sizes).push_back(case_json(field, each));
        for (std::size_t i = 0; i < each.samples.size(); ++i) {
            const std::string_view name = field.contenders[i].traits.name;
            if (const std::string& reason = each.samples[i].failure(); !reason.empty()) {
                failures.push_back({{"allocator", name}, {"case", each.name}, {"reason", reason}});
                const std::string line = fmt::format("{} on {}: {}", name, each.name, reason);
                result.text += "Failed: " + line + '\n';
                result.failure = i == 0 && result.failure.empty() ? line : result.failure;
            }
        }
    }
    result.json["allocators"] = {
        {"rounds", plan.rounds},           {"passes", plan.passes},     {"versions", versions_json(field)},
        {"left_out", std::move(left_out)}, {"sizes", std::move(sizes)}, {"replays", std::move(recordings)},
        {"failures", std::move(failures)}};
}

}  // namespace

void measure_allocators(const Field& field, const AllocatorPlan& plan, const std::filesystem::path& scratch_folder,
                        cli::Result& result) {
    const std::size_t contenders = field.contenders.size();
    std::vector<Case> cases = plan_cases(plan, contenders, scratch_folder);
    std::vector<std::vector<Turn>> groups;
    for (Case& each : cases) {
        std::vector<Turn>& turns = groups.emplace_back();
        for (std::size_t i = 0; i < contenders; ++i) {
            turns.emplace_back([&, i](int) { take_sample(field.contenders[i].driver, each, each.samples[i]); });
        }
    }
    run_rounds("measuring allocators", plan.rounds, groups);
    report(field, cases, plan, result);
}

}  // namespace rwflow::bench
