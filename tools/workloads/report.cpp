#include "tools/workloads/report.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>

#include "tools/cli/concat.hpp"

namespace rwflow::workloads {
namespace {

using cli::concat;
using cli::fixed;

std::string duration(double seconds) {
    constexpr double shortest_in_seconds = 0.1;
    return seconds > 0 && seconds < shortest_in_seconds ? concat(fixed(seconds * 1e3, 3), " ms")
                                                        : concat(fixed(seconds, 3), " s");
}

std::string compared(double reference_seconds, double makespan_seconds) {
    return concat(duration(reference_seconds), " (the run took ", fixed(makespan_seconds / reference_seconds, 3),
                  " times that)");
}

std::string worker_lines(const Execution& execution) {
    constexpr long bar_columns = 30;
    std::string text;
    int worker = 0;
    for (const double busy_seconds : execution.busy_seconds) {
        const double share = busy_seconds > 0 ? std::min(busy_seconds / execution.makespan_seconds, 1.0) : 0.0;
        std::string bar(static_cast<std::size_t>(std::lround(share * bar_columns)), '#');
        bar.resize(bar_columns, '.');
        text += report_line(concat("worker ", worker++), concat(bar, std::setw(6), fixed(share * 100, 1), "% busy"));
    }
    return text;
}

/// A preempted worker looks busy, so without this line a crowded machine would pass for a slow engine.
std::string preemption_line(const Execution& execution, double cpu_seconds) {
    constexpr double shortest_task_seconds = 100e-6;  // In shorter ones, reading the clocks shows as well.
    constexpr double share_worth_telling = 0.05;
    const double busy_seconds = std::accumulate(execution.busy_seconds.begin(), execution.busy_seconds.end(), 0.0);
    if (cpu_seconds <= shortest_task_seconds * static_cast<double>(execution.op_seconds.size()) ||
        busy_seconds - cpu_seconds < share_worth_telling * busy_seconds) {
        return {};
    }
    return report_line("preempted", concat(fixed(100 * (1 - cpu_seconds / busy_seconds), 0),
                                           "% of the busy time: the workers did not have their cores to themselves"));
}

}  // namespace

std::string report_line(std::string_view label, const std::string& value) {
    constexpr int label_columns = 18;
    return concat("  ", std::left, std::setw(label_columns), label, value, '\n');
}

cli::Result report(const Plan& plan, const std::vector<double>& seconds, const Analysis& analysis, double time_scale,
                   const Execution& execution) {
    const auto workers = static_cast<int>(execution.busy_seconds.size());
    const double bound_seconds = lower_bound_seconds(analysis, workers) * time_scale;
    const double simulated_seconds =
        simulate_seconds(plan.predecessors, seconds, analysis.ranking, workers) * time_scale;
    const bool matches_serial = execution.mismatch.empty();

    cli::Result result{.json = {{"ops", plan.ops.size()},
                                {"edges", analysis.edges},
                                {"work_seconds", analysis.work_seconds},
                                {"critical_path_seconds", analysis.critical_path_seconds},
                                {"makespan_seconds", execution.makespan_seconds},
                                {"matches_serial", matches_serial},
                                {"workers", workers},
                                {"time_scale", time_scale},
                                {"lower_bound_seconds", bound_seconds},
                                {"simulated_makespan_seconds", simulated_seconds},
                                {"busy_seconds", cli::Json::array_of(execution.busy_seconds)},
                                {"warnings", cli::Json::array_of(plan.warnings)}}};
    if (!matches_serial) {
        result.failure = concat("the run differs from serial execution: ", execution.mismatch,
                                ". This is a bug in rwflow: please report it with this command line.");
    }

    std::string& text = result.text;
    text += report_line("operations", concat(plan.ops.size()));
    text += report_line("edges", concat(analysis.edges));
    text += report_line("work", duration(analysis.work_seconds));
    text += report_line("critical path", duration(analysis.critical_path_seconds));
    if (time_scale != 1) {
        text += report_line("time scale", concat(time_scale));
    }
    text += report_line("makespan", duration(execution.makespan_seconds));
    if (bound_seconds > 0) {
        text += report_line("lower bound", compared(bound_seconds, execution.makespan_seconds));
        text += report_line("with no overhead", compared(simulated_seconds, execution.makespan_seconds));
    }
    text += worker_lines(execution);
    text += preemption_line(execution, analysis.work_seconds * time_scale);
    text += report_line("matches serial", matches_serial ? "yes" : "NO");
    return result;
}

}  // namespace rwflow::workloads
