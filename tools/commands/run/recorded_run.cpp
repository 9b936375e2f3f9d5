#include "tools/commands/run/recorded_run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <stdexcept>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/text.hpp"
#include "engine/topology/placement.hpp"
#include "tools/cli/result.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/compute.hpp"
#include "tools/commands/run/lifetimes.hpp"
#include "tools/commands/run/recording.hpp"
#include "tools/commands/run/report.hpp"

namespace rwflow::workloads {
namespace {

constexpr double default_run_seconds = 3;

double default_time_scale(const Analysis& analysis, int workers) {
    const auto granted = static_cast<int>(detail::place_workers(0, Pinning::none).workers.size());
    const double bound_seconds = lower_bound_seconds(analysis, std::min(workers, granted));
    return bound_seconds > default_run_seconds ? default_run_seconds / bound_seconds : 1.0;
}

std::string source(const std::string& path) { return path == "-" ? "from stdin" : detail::quote(path); }

struct TraceFigures {
    MemoryUse memory;
    DiskUse disk;
};

/// Runs a trace's plan on buffers.
Execution execute_trace(const std::string& path, Engine& engine, const Plan& plan, const std::vector<Index>& ranking,
                        const std::function<void(Index)>& work, const RunOptions& options, TraceFigures& figures) {
    const Peak minimum = serial_peak(plan);
    const auto need = [&] {
        return fmt::format("its buffers need {} bytes at once, during {}", minimum.size_bytes,
                           detail::quote(plan.ops[minimum.op].name));
    };
    const std::uint64_t machine_bytes = detail::granted_memory_bytes();
    if (!options.spill_directory && minimum.size_bytes > machine_bytes) {
        throw std::invalid_argument{fmt::format(
            "cannot run the trace {}: {}, and this machine has {} for the process. Give --budget and --spill.",
            source(path), need(), machine_bytes)};
    }
    const Demand demand = demand_of(plan);
    const std::unique_ptr<Storage> storage = storage_for(engine, options, demand.largest_operation_bytes());
    try {
        const DiskMeter meter;
        // Priorities would lead away from the trace's order, in which a buffer is used soon after it is made.
        Execution execution =
            execute(engine, *storage, plan, options.spill_directory ? std::vector<Index>{} : ranking, work);
        figures = {
            {plan.variables.size(), minimum.size_bytes, storage->statistics().peak_live_bytes, options.budget_bytes},
            meter.read(*storage, demand.under(options.usable_bytes()).loaded_bytes)};
        return execution;
    } catch (const OpError& error) {
        if (options.spill_directory || options.usable_bytes() >= minimum.size_bytes) {
            throw;
        }
        throw std::runtime_error{
            fmt::format("{}\n  --budget is below the serial minimum of this trace: {}. Raise it, or give --spill DIR.",
                        error.what(), need())};
    }
}

}  // namespace

cli::Result run_file(const std::string& path, const RunOptions& options) {
    stop_openblas_threads();
    const Recording recording = load_recording(path);
    const Plan& plan = recording.plan;
    if (options.budget_bytes && !recording.trace_schema) {
        throw std::invalid_argument{misplaced_budget};
    }
    for (const std::string& warning : plan.warnings) {
        std::cerr << "rwflow: warning: " << warning << '\n';
    }
    const Analysis analysis = analyse(plan.predecessors, plan.seconds);
    Options engine_options = options_for(plan, options.engine);
    if (options.budget_bytes && !options.spill_directory && *options.budget_bytes < serial_peak(plan).size_bytes) {
        // Workers may or may not find another order that fits. In this one, the outcome does not depend on them.
        engine_options.schedule = Schedule::serial;
    }
    Engine engine{engine_options};
    const double scale = options.time_scale ? *options.time_scale : default_time_scale(analysis, engine.workers());
    const auto work = [&](Index op) { compute_for(plan.seconds[op] * scale); };
    TraceFigures figures;
    const Execution execution = recording.trace_schema
                                    ? execute_trace(path, engine, plan, analysis.ranking, work, options, figures)
                                    : execute(engine, plan, analysis.ranking, work);

    cli::Result result = report(plan, plan.seconds, analysis, scale, execution);
    if (recording.trace_schema) {
        result.text = fmt::format("PyTorch trace {}, schema {}, with estimated times\n{}", source(path),
                                  *recording.trace_schema, result.text);
        result.json.update({{"workload", "pytorch"}, {"schema", *recording.trace_schema}});
        add_memory(result, figures.memory);
        add_disk_use(result, figures.disk);
    } else {
        result.text = fmt::format("Workflow {}\n{}", source(path), result.text);
        result.json["workload"] = "wfformat";
    }
    return result;
}

}  // namespace rwflow::workloads
