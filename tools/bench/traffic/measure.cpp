#include "tools/bench/traffic/measure.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <rwflow/gpu.hpp>

#include "engine/base/text.hpp"
#include "engine/base/units.hpp"
#include "tools/bench/contenders.hpp"
#include "tools/bench/samples.hpp"
#include "tools/bench/traffic/program.hpp"
#include "tools/cli/input_file.hpp"
#include "tools/cli/result.hpp"
#include "tools/cli/wording.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/lifetimes.hpp"
#include "tools/commands/run/recording.hpp"

namespace rwflow::bench {
namespace {

using cli::Json;
using workloads::Index;

constexpr double target_over_belady = 1.1;
constexpr std::array room_percents{90, 50, 25};
constexpr std::uint64_t traffic_unit_bytes = 32 << 10;
constexpr double trace_peak_bytes = 32 << 20;
constexpr int sweep_passes = 10;
/// A program has about this part of `--ops`.
constexpr int ops_per_traffic_op = 20;

constexpr int matrix_over_budget = 4;
constexpr double target_speed = 0.9;
constexpr double target_resident = 1.1;
/// The last is infinite if it is not known.
struct OutOfCoreFigure {
    enum : std::uint8_t { speed, resident, budget, own, memory_gflops, disk_loads, page_cache, count };
};

/// All buffers are written first, as before any real sweep or factorisation.
TrafficProgram with_filled_buffers(Index count) {
    TrafficProgram program;
    program.plan.sizes_bytes.assign(count, traffic_unit_bytes);
    program.plan.ops.reserve(count);
    for (Index buffer = 0; buffer < count; ++buffer) {
        program.plan.ops.push_back({.name = {}, .writes = {buffer}});
    }
    return program;
}

/// Each operation changes one buffer and reads the one before. So the engine cannot escape the sweep by another order.
TrafficProgram sweeps_program(int ops, bool is_sliced) {
    const auto count = static_cast<Index>(std::max(ops / sweep_passes, 12));
    TrafficProgram program = with_filled_buffers(count);
    program.is_sliced = is_sliced;
    for (Index step = 0; step < sweep_passes * count; ++step) {
        const Index own = step % count;
        const Index before = (step + count - 1) % count;
        program.plan.ops.push_back(
            {.name = {}, .reads = {std::min(own, before), std::max(own, before)}, .writes = {own}});
    }
    return program;
}

TrafficProgram cholesky_program(int ops) {
    const workloads::Cholesky cholesky{std::max(static_cast<int>(std::cbrt(6.0 * ops)), 6), 1, /*with_matrix=*/false};
    TrafficProgram program = with_filled_buffers(cholesky.tile_count());
    std::ranges::move(workloads::make_plan(cholesky.workflow()).ops, std::back_inserter(program.plan.ops));
    return program;
}

struct TrafficRow {
    std::string program;
    std::string description;
    int room_percent;
    std::uint64_t budget_bytes;
    workloads::Demand::Moved least;
    std::vector<Samples> by_place;
};

Json report_cell(const TrafficRow& row, const std::string& place, const Samples& samples, cli::Result& result) {
    constexpr int cell_columns = 18;
    if (samples.failed()) {
        result.text += fmt::format("{:>{}}", "failed ", cell_columns);
        if (result.failure.empty()) {
            result.failure = fmt::format("the traffic of {} with room for {}% on the {}: {}", row.program,
                                         row.room_percent, place, samples.failure());
        }
        return {{"failure", samples.failure()}};
    }
    const auto over = [](double bytes, std::uint64_t least_bytes) {
        return bytes == 0 && least_bytes == 0 ? 1 : bytes / static_cast<double>(least_bytes);
    };
    const double ratio = over(samples.median(0), row.least.loaded_bytes);
    const double stored_ratio = over(samples.median(1), row.least.stored_bytes);
    const bool meets_target = ratio <= target_over_belady;
    result.text += fmt::format(
        "{:>{}}", fmt::format("({:.2f}) {:.2f}{}", stored_ratio, ratio, meets_target ? ' ' : '!'), cell_columns);
    Json json = samples.json("_bytes", 0);
    json.update({{"ratio", ratio}, {"stored_ratio", stored_ratio}, {"meets_target", meets_target}});
    return json;
}

}  // namespace

workloads::Plan scaled_trace(const std::string& path) {
    constexpr std::uint64_t line_bytes = 64;
    workloads::Recording recording = workloads::load_recording(path);
    if (!recording.trace_schema || recording.plan.sizes_bytes.empty()) {
        throw std::invalid_argument{cli::unreadable(path) + "it is not a PyTorch execution trace with tensors"};
    }
    const auto peak_bytes = static_cast<double>(workloads::serial_peak(recording.plan).size_bytes);
    const double scale = std::min(1.0, trace_peak_bytes / peak_bytes);
    for (std::uint64_t& size_bytes : recording.plan.sizes_bytes) {
        size_bytes = static_cast<std::uint64_t>(std::ceil(static_cast<double>(size_bytes) * scale / line_bytes));
        size_bytes *= line_bytes;
    }
    return std::move(recording.plan);
}

void measure_traffic(const std::optional<workloads::Plan>& trace, const ComparisonSettings& settings,
                     int timeout_seconds, const std::filesystem::path& folder, cli::Result& result) {
    const Driver driver = own_driver("traffic", timeout_seconds);
    const GpuReport found = find_gpus();
    const std::string& no_gpu = found.gpus.empty() ? found.problem : found.gpus[0].problem;
    std::vector<std::string> places{"device", "gpu", "disk"};
    if (!no_gpu.empty()) {
        std::erase(places, "gpu");
    }

    std::vector<TrafficRow> rows;
    const auto add = [&](const std::string& name, const std::string& description, const TrafficProgram& program) {
        program.save(folder / name);
        const workloads::Demand demand = workloads::demand_of(program.plan, program.keeps_buffers);
        for (const int percent : room_percents) {
            const std::uint64_t budget_bytes =
                std::max(demand.peak_live_bytes() * percent / 100, demand.largest_operation_bytes());
            rows.push_back({name, description, percent, budget_bytes, demand.under(budget_bytes),
                            std::vector<Samples>(places.size())});
        }
    };
    const int ops = settings.ops / ops_per_traffic_op;
    add("buffers", "Sweeps over many buffers", sweeps_program(ops, false));
    add("slices", "Sweeps over slices of one buffer", sweeps_program(ops, true));
    add("cholesky", "A tiled Cholesky's graph", cholesky_program(ops));
    if (trace) {
        add("pytorch", "The PyTorch trace", {.plan = *trace, .keeps_buffers = false});
    }

    std::vector<std::vector<Turn>> turns;
    turns.reserve(rows.size());
    for (TrafficRow& row : rows) {
        std::vector<Turn>& group = turns.emplace_back(places.size());
        for (std::size_t place = 0; place < places.size(); ++place) {
            group[place] = [&, place](int) {
                row.by_place[place].take(driver,
                                         {places[place], folder / row.program, std::to_string(row.budget_bytes),
                                          std::to_string(settings.workers), folder},
                                         {.least_figures = 2, .may_be_zero = true});
            };
        }
    }
    run_rounds("measuring traffic", settings.rounds, turns);

    result.text += fmt::format(
        "\ntraffic: Bytes loaded, over those of Belady's rule on push order (target: at most {:g}; ! misses it)\n  "
        "Each is {}. In brackets: the same for the bytes stored.\n{:>52}",
        target_over_belady, describe_rounds(settings.rounds), "room    Belady's");
    for (const std::string& place : places) {
        result.text += fmt::format("{:>17} ", place);
    }
    Json listed = Json::array();
    std::string notes;
    for (const TrafficRow& row : rows) {
        result.text += fmt::format("\n  {:<34}{:>3}%{:>12}", row.description, row.room_percent,
                                   detail::size_text(static_cast<double>(row.least.loaded_bytes)));
        Json cells = Json::object();
        for (std::size_t place = 0; place < places.size(); ++place) {
            const Samples& samples = row.by_place[place];
            cells[places[place]] = report_cell(row, places[place], samples, result);
            if (samples.failed()) {
                notes +=
                    fmt::format("  {}, {}%, {}: {}\n", row.program, row.room_percent, places[place], samples.failure());
            }
        }
        listed.push_back({{"program", row.program},
                          {"description", row.description},
                          {"room_percent", row.room_percent},
                          {"budget_bytes", row.budget_bytes},
                          {"belady_loaded_bytes", row.least.loaded_bytes},
                          {"places", std::move(cells)}});
    }
    result.text += fmt::format("\n{}{}{}", notes,
                               no_gpu.empty() ? "  The GPU is " + detail::printable(found.gpus[0].name) + '.'
                                              : "  GPU: skipped, since " + no_gpu,
                               trace ? "\n" : "\n  For a PyTorch trace too, give --pytorch FILE.\n");
    result.json["traffic"] = {{"rounds", settings.rounds},
                              {"at_most", target_over_belady},
                              {"gpu", no_gpu.empty() ? Json(found.gpus[0].name) : Json()},
                              {"rows", std::move(listed)}};
}

void measure_out_of_core(int matrix_size, const ComparisonSettings& settings, int timeout_seconds,
                         const std::filesystem::path& folder, cli::Result& result) {
    using Figure = OutOfCoreFigure;
    const Driver driver = own_driver("traffic", timeout_seconds);
    Samples samples;
    const Turn turn = [&](int) {
        samples.take(driver,
                     {"out-of-core", std::to_string(matrix_size), std::to_string(matrix_over_budget),
                      std::to_string(settings.workers), folder},
                     {.least_figures = Figure::count, .may_be_zero = true});
    };
    run_rounds("measuring out of core", settings.rounds, {{turn}});

    result.text += fmt::format("\nout-of-core: A Cholesky of {} rows, which is {} times its budget: {}\n", matrix_size,
                               matrix_over_budget, describe_rounds(settings.rounds));
    if (samples.failed()) {
        result.text += "  failed: " + samples.failure() + '\n';
        result.failure = result.failure.empty() ? "the part out-of-core: " + samples.failure() : result.failure;
        result.json["out_of_core"] = {{"failure", samples.failure()}};
        return;
    }
    const auto judged = [&](std::size_t figure, const char* title, const char* bound, double target, bool met) {
        result.text +=
            fmt::format("  {:<58}{:.2f} ±{}%  (target: {} {:g}){}", title, samples.median(figure),
                        std::lround(100 * samples.spread(figure)), bound, target, met ? "\n" : "  misses the target\n");
        Json json = samples.json("", figure);
        json.update({{"description", title}, {"target", target}, {"meets_target", met}});
        return json;
    };
    const double cached = samples.median(Figure::page_cache);
    result.json["out_of_core"] = {
        {"size", matrix_size},
        {"speed", judged(Figure::speed, "Speed, over that in memory", "at least", target_speed,
                         samples.median(Figure::speed) >= target_speed)},
        {"resident", judged(Figure::resident, "Peak resident memory, over the budget plus the program's", "at most",
                            target_resident, samples.median(Figure::resident) <= target_resident)},
        {"budget_bytes", std::llround(samples.median(Figure::budget))},
        {"own_bytes", std::llround(samples.median(Figure::own))},
        {"memory_gflops", samples.median(Figure::memory_gflops)},
        {"loaded_bytes", std::llround(samples.median(Figure::disk_loads))},
        {"page_cache_share", cached}};
    result.text += fmt::format(
        "  In memory it reaches {:.1f} GFLOP/s. The budget is {}, and the program's own memory {}.\n  It loaded "
        "{}{}.\n",
        samples.median(Figure::memory_gflops), detail::size_text(samples.median(Figure::budget)),
        detail::size_text(samples.median(Figure::own)), detail::size_text(samples.median(Figure::disk_loads)),
        std::isfinite(cached) ? fmt::format(", of which the page cache served {:.0f}%", 100 * cached) : "");
}

}  // namespace rwflow::bench
