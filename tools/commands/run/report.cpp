#include "tools/commands/run/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/units.hpp"
#include "tools/cli/own_use.hpp"
#include "tools/cli/result.hpp"

namespace rwflow::workloads {
namespace {

using detail::duration_text;
using detail::size_text;

std::string compared(double reference_seconds, double makespan_seconds) {
    return fmt::format("{} (the run took {:.3f} times that)", duration_text(1e9 * reference_seconds),
                       makespan_seconds / reference_seconds);
}

std::string worker_lines(const Execution& execution) {
    constexpr long bar_columns = 30;
    std::string text;
    int worker = 0;
    for (const double busy_seconds : execution.busy_seconds) {
        const double share = busy_seconds > 0 ? std::min(busy_seconds / execution.makespan_seconds, 1.0) : 0.0;
        std::string bar(static_cast<std::size_t>(std::lround(share * bar_columns)), '#');
        bar.resize(bar_columns, '.');
        text += report_line(fmt::format("worker {}", worker++), fmt::format("{}{:>6.1f}% busy", bar, share * 100));
    }
    return text;
}

/// A preempted worker looks busy, so without this line a crowded machine would pass for a slow engine.
std::string preemption_line(const Execution& execution, double cpu_seconds) {
    constexpr double shortest_op_seconds = 100e-6;  // In shorter ones, reading the clocks shows as well.
    constexpr double share_worth_telling = 0.05;
    const double busy_seconds =
        std::accumulate(execution.busy_seconds.begin(), execution.busy_seconds.end(), -execution.touching_seconds);
    if (cpu_seconds <= shortest_op_seconds * static_cast<double>(execution.op_seconds.size()) ||
        busy_seconds - cpu_seconds < share_worth_telling * busy_seconds) {
        return {};
    }
    return report_line("preempted",
                       fmt::format("{:.0f}% of the busy time: the workers did not have their cores to themselves",
                                   100 * (1 - cpu_seconds / busy_seconds)));
}

void add_comparison(cli::Result& result, const Execution& execution) {
    const bool matches_serial = execution.mismatch.empty();
    result.json["matches_serial"] = matches_serial;
    result.text += report_line("matches serial", matches_serial ? "yes" : "NO");
    if (!matches_serial) {
        result.failure = fmt::format(
            "the run differs from serial execution: {}. This is a bug in rwflow: please report it with this command "
            "line.",
            execution.mismatch);
    }
}

}  // namespace

void add_memory(cli::Result& result, const MemoryUse& memory) {
    const auto minimum_bytes = static_cast<double>(memory.serial_minimum_bytes);
    const double ratio = minimum_bytes > 0 ? static_cast<double>(memory.peak_bytes) / minimum_bytes : 1.0;
    result.json.update({{"buffers", memory.buffers},
                        {"serial_minimum_bytes", memory.serial_minimum_bytes},
                        {"peak_bytes", memory.peak_bytes},
                        {"budget_bytes", memory.budget_bytes ? cli::Json(*memory.budget_bytes) : cli::Json()}});
    result.text += report_line("buffers", std::to_string(memory.buffers));
    result.text += report_line("serial minimum", fmt::format("{} (--budget {})", size_text(memory.serial_minimum_bytes),
                                                             memory.serial_minimum_bytes));
    if (memory.budget_bytes) {
        result.text += report_line("budget", size_text(*memory.budget_bytes));
    }
    result.text += report_line(
        "peak memory", fmt::format("{} ({:.3f} times the serial minimum)", size_text(memory.peak_bytes), ratio));
}

void add_disk_use(cli::Result& result, const DiskUse& disk) {
    const std::optional<double> cached = disk.page_cache_share;
    const std::optional<std::uint64_t> resident_kibibytes = cli::own_figure("status", "VmHWM:");
    result.json.update(
        {{"loaded_bytes", disk.loaded_bytes},
         {"stored_bytes", disk.stored_bytes},
         {"belady_loaded_bytes", disk.belady_loaded_bytes},
         {"page_cache_share", cached ? cli::Json(*cached) : cli::Json()},
         {"peak_resident_bytes", resident_kibibytes ? cli::Json(*resident_kibibytes * 1024) : cli::Json()}});
    if (resident_kibibytes) {
        result.text += report_line("peak resident", size_text(*resident_kibibytes * 1024) + ", for the whole process");
    }
    if (disk.loaded_bytes == 0 && disk.stored_bytes == 0) {
        return;
    }
    result.text += report_line("stored on disk", size_text(disk.stored_bytes));
    result.text +=
        report_line("loaded from disk", fmt::format("{} (Belady's rule would load {})", size_text(disk.loaded_bytes),
                                                    size_text(disk.belady_loaded_bytes)));
    if (disk.loaded_bytes > 0) {
        result.text += report_line("page cache", cached ? fmt::format("served {:.0f}% of the loads", 100 * *cached)
                                                        : "unknown: this system has no /proc/self/io");
    }
}

std::string report_line(std::string_view label, const std::string& value) {
    constexpr int label_columns = 18;
    return fmt::format("  {:<{}}{}\n", label, label_columns, value);
}

cli::Result report(const Plan& plan, const std::vector<double>& seconds, const Analysis& analysis, double time_scale,
                   const Execution& execution) {
    const auto workers = static_cast<int>(execution.busy_seconds.size());
    const double bound_seconds = lower_bound_seconds(analysis, workers) * time_scale;
    const double simulated_seconds =
        simulate_seconds(plan.predecessors, seconds, analysis.ranking, workers) * time_scale;
    const double parallelism =
        analysis.critical_path_seconds > 0 ? analysis.work_seconds / analysis.critical_path_seconds : 1.0;

    cli::Result result{.json = {{"ops", plan.ops.size()},
                                {"edges", analysis.edges},
                                {"work_seconds", analysis.work_seconds},
                                {"critical_path_seconds", analysis.critical_path_seconds},
                                {"makespan_seconds", execution.makespan_seconds},
                                {"parallelism", parallelism},
                                {"workers", workers},
                                {"time_scale", time_scale},
                                {"lower_bound_seconds", bound_seconds},
                                {"simulated_makespan_seconds", simulated_seconds},
                                {"busy_seconds", execution.busy_seconds},
                                {"warnings", plan.warnings}}};

    std::string& text = result.text;
    text += report_line("operations", std::to_string(plan.ops.size()));
    text += report_line("edges", std::to_string(analysis.edges));
    text += report_line("work", duration_text(1e9 * analysis.work_seconds));
    text += report_line("critical path", duration_text(1e9 * analysis.critical_path_seconds));
    text += report_line("parallelism", fmt::format("{:.2f}", parallelism));
    if (time_scale != 1) {
        text += report_line("time scale", fmt::format("{:g}", time_scale));
    }
    text += report_line("makespan", duration_text(1e9 * execution.makespan_seconds));
    if (bound_seconds > 0) {
        text += report_line("lower bound", compared(bound_seconds, execution.makespan_seconds));
        text += report_line("with no overhead", compared(simulated_seconds, execution.makespan_seconds));
    }
    text += worker_lines(execution);
    if (execution.touching_seconds > 0) {
        text += report_line("touching memory",
                            fmt::format("{} of the busy time", duration_text(1e9 * execution.touching_seconds)));
    }
    text += preemption_line(execution, analysis.work_seconds * time_scale);
    add_comparison(result, execution);
    return result;
}

cli::Result report_untimed(const Plan& plan, std::size_t edges, int workers, const Execution& execution) {
    cli::Result result{.text = report_line("operations", std::to_string(plan.ops.size())) +
                               report_line("edges", std::to_string(edges)) +
                               report_line("makespan", duration_text(1e9 * execution.makespan_seconds)),
                       .json = {{"ops", plan.ops.size()},
                                {"edges", edges},
                                {"makespan_seconds", execution.makespan_seconds},
                                {"workers", workers}}};
    add_comparison(result, execution);
    return result;
}

}  // namespace rwflow::workloads
