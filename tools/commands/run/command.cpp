// `rwflow run`: a recorded workflow or PyTorch trace, or without a file, a tiled Cholesky factorisation.
#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <optional>
#include <rwflow/library_threads.hpp>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/text.hpp"
#include "engine/cuda/discovery.hpp"
#include "engine/topology/placement.hpp"
#include "tools/cli/command.hpp"
#include "tools/commands/augment/command.hpp"
#include "tools/commands/ranks/ranks.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/compute.hpp"
#include "tools/commands/run/gpu_cholesky.hpp"
#include "tools/commands/run/lifetimes.hpp"
#include "tools/commands/run/recording.hpp"
#include "tools/commands/run/report.hpp"
#include "tools/commands/run/stored_cholesky.hpp"

namespace rwflow::workloads {
namespace {

constexpr double default_run_seconds = 3;
constexpr double max_time_scale = 1e6;
constexpr int default_matrix_size = 6144;
constexpr int max_matrix_size = 32768;
// Large enough for OpenBLAS to near its peak, and small enough to feed dozens of workers at the default size.
constexpr int tile_size = 256;
constexpr const char* misplaced_budget =
    "--budget and --spill apply only to a PyTorch trace, and to the Cholesky on the CPU. Leave them out.";

double default_time_scale(const Analysis& analysis, int workers) {
    const auto granted = static_cast<int>(detail::place_workers(0, Pinning::none).workers.size());
    const double bound_seconds = lower_bound_seconds(analysis, std::min(workers, granted));
    return bound_seconds > default_run_seconds ? default_run_seconds / bound_seconds : 1.0;
}

struct RunOptions {
    Options engine;
    std::optional<double> time_scale;
    std::optional<std::uint64_t> budget_bytes;
    std::optional<std::string> spill_directory;

    [[nodiscard]] std::uint64_t usable_bytes() const {
        return std::min<std::uint64_t>(budget_bytes.value_or(UINT64_MAX), detail::granted_memory_bytes());
    }
};

std::string source(const std::string& path) { return path == "-" ? "from stdin" : detail::quote(path); }

std::unique_ptr<Storage> storage_for(Engine& engine, const RunOptions& options, std::uint64_t largest_op_bytes) {
    if (!options.spill_directory) {
        return std::make_unique<Storage>(engine, StorageOptions{.budget_bytes = options.usable_bytes()});
    }
    if (options.usable_bytes() < largest_op_bytes) {
        throw std::invalid_argument{
            fmt::format("the largest operation needs {} bytes at once, and {}", largest_op_bytes,
                        options.usable_bytes() < options.budget_bytes ? "this machine has less for the process."
                                                                      : "--budget is less. Give at least that much.")};
    }
    try {
        return std::make_unique<Storage>(engine, StorageOptions{.budget_bytes = options.usable_bytes(),
                                                                .spill_directory = *options.spill_directory});
    } catch (const std::system_error& error) {
        throw std::invalid_argument{fmt::format("--spill: {}", error.what())};
    }
}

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

/// Empty if every worker may call OpenBLAS at once.
Resource blas_limit(Engine& engine, const std::vector<LibraryReport>& libraries) {
    for (const LibraryReport& library : libraries) {
        const int limit = library.max_concurrent_calls;
        if (library.kind == LibraryKind::openblas && limit > 0 && limit < engine.workers()) {
            return engine.resource(limit, "blas");
        }
    }
    return {};
}

Execution factor(Cholesky& cholesky, const Plan& plan, const Options& chosen) {
    Options options = options_for(plan, chosen);
    const std::vector<LibraryReport> libraries = limit_library_threads(options);
    stop_openblas_threads();
    ranks::Ranks* const ranks = ranks::Ranks::current;
    Engine engine = ranks != nullptr ? ranks->engine(options) : Engine{options};
    const Resource blas = blas_limit(engine, libraries);
    if (ranks != nullptr) {
        return ranks->factor(engine, cholesky, plan, {blas});
    }
    const auto work = [&](Index op) { cholesky.perform(plan.ops[op].task); };
    return execute(engine, plan, analyse(plan.predecessors, plan.seconds).ranking, work, {blas});
}

/// Extends the report of a run by the speed, which `how` explains, and by the check of the factor.
void add_factor(cli::Result& result, const Cholesky& cholesky, int size, const Execution& execution,
                const std::string& how, const char* advice, const Cholesky::TileReader& reader = {}) {
    const double gflops = cholesky.flop() / execution.makespan_seconds * 1e-9;
    const double residual = cholesky.residual(reader);
    const double limit = cholesky.residual_limit();
    result.text = fmt::format("Cholesky factorisation of a {} x {} matrix, in tiles of {} x {}\n{}{}{}", size, size,
                              tile_size, tile_size, result.text,
                              report_line("residual", fmt::format("{:.2g} (limit {:.2g})", residual, limit)),
                              report_line("speed", fmt::format("{:.1f} GFLOP/s, with {}", gflops, how)));
    result.json.update({{"workload", "cholesky"},
                        {"size", size},
                        {"tile_size", tile_size},
                        {"gflops", gflops},
                        {"residual", residual},
                        {"residual_limit", limit},
                        {"factor_digest", fmt::format("{:016x}", cholesky.digest(reader))},
                        {"openblas_kernels", Cholesky::kernel_family()}});
    if (result.failure.empty() && residual > limit) {
        result.failure =
            fmt::format("the factor is wrong: its residual is {:g}, above {:g}. {}", residual, limit, advice);
    }
}

cli::Result report_on_cpu(const Cholesky& cholesky, int size, const Plan& plan, const Execution& execution,
                          const Cholesky::TileReader& reader = {}) {
    cli::Result result =
        report(plan, execution.op_seconds, analyse(plan.predecessors, execution.op_seconds), 1.0, execution);
    add_factor(result, cholesky, size, execution, fmt::format("OpenBLAS's {} kernels", Cholesky::kernel_family()),
               "Check OpenBLAS: its serial build is not safe on several workers.", reader);
    result.json["device"] = "cpu";
    return result;
}

cli::Result run_cholesky(int size, const Options& chosen) {
    const bool reports = ranks::Ranks::current == nullptr || ranks::Ranks::current->rank() == 0;
    Cholesky cholesky{size, tile_size, reports};
    const Plan plan = make_plan(cholesky.workflow());
    const Execution execution = factor(cholesky, plan, chosen);
    return reports ? report_on_cpu(cholesky, size, plan, execution) : cli::Result{};
}

cli::Result run_cholesky_in_budget(int size, const RunOptions& chosen) {
    Cholesky cholesky{size, tile_size, /*with_matrix=*/false};
    StoredCholesky stored{cholesky, chosen.usable_bytes()};
    if (!chosen.spill_directory && chosen.usable_bytes() < stored.matrix_bytes()) {
        throw std::invalid_argument{
            fmt::format("the matrix takes {} bytes, and there is room for {}. Raise --budget, or give --spill DIR.",
                        stored.matrix_bytes(), chosen.usable_bytes())};
    }
    Options options = options_for(stored.plan(), chosen.engine);
    const std::vector<LibraryReport> libraries = limit_library_threads(options);
    stop_openblas_threads();
    Engine engine{options};
    const std::unique_ptr<Storage> storage = storage_for(engine, chosen, stored.largest_operation_bytes());
    const Execution execution = stored.factor(engine, *storage, {blas_limit(engine, libraries)});
    cli::Result result = report_on_cpu(cholesky, size, stored.plan(), execution, stored.reader(*storage));
    add_memory(result, {cholesky.tile_count(), stored.matrix_bytes(), storage->statistics().peak_live_bytes,
                        chosen.budget_bytes});
    add_disk_use(result, stored.disk_use());
    return result;
}

cli::Result run_cholesky_on_gpu(int size, const Options& chosen, int gpu_index) {
    const GpuInfo gpu = detail::usable_gpu(gpu_index);  // Before the matrix, which may take seconds to generate.
    const std::string device = fmt::format("cuda:{}", gpu_index);
    Cholesky cholesky{size, tile_size};
    const Plan plan = make_plan(cholesky.workflow());
    Options options = options_for(plan, chosen);
    limit_library_threads(options);
    stop_openblas_threads();
    Engine engine{options};
    const Execution execution = factor_on_gpu(engine, engine.device(device), cholesky, plan);
    cli::Result result =
        report_untimed(plan, analyse(plan.predecessors, plan.seconds).edges, engine.workers(), execution);
    add_factor(result, cholesky, size, execution, fmt::format("cuBLAS on {} ({})", device, detail::printable(gpu.name)),
               "Run it again with RWFLOW_GPU_SYNC=1: if it is right then, this is a bug in rwflow.");
    result.json.update({{"device", device}, {"gpu_name", gpu.name}});
    return result;
}

/// Negative for the CPU.
int gpu_index_of(const std::optional<std::string>& device) {
    try {
        return detail::parse_device(device.value_or("cpu")) - detail::first_gpu;
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{fmt::format("--device: {}", error.what())};
    }
}

class RunCommand final : public cli::Command {
public:
    void declare(CLI::App& app) override {
        app.add_option("FILE", file_,
                       "A WfFormat workflow or a PyTorch execution trace, packed or not; - is stdin; "
                       "augment is the image pipeline")
            ->type_name("");
        cli::add_workers_option(app, options_.engine.workers);
        cli::add_trace_option(app, options_.engine.trace);
        app.add_option("--time-scale", options_.time_scale,
                       "With FILE: each operation computes for X times its recorded or estimated time; 0 is no work "
                       "(default: a run of about 3 seconds)")
            ->type_name("X")
            ->transform(cli::within<double>(0, max_time_scale));
        app.add_option("--budget", options_.budget_bytes,
                       "With a trace, or without FILE: the most memory that the buffers hold at once, such as 512M "
                       "(default: the machine's)")
            ->type_name("BYTES")
            ->transform(cli::size_in_bytes());
        app.add_option("--spill", options_.spill_directory,
                       "With --budget: the directory for the data that does not fit")
            ->type_name("DIR");
        app.add_option("--size", size_,
                       fmt::format("Without FILE: rows of the matrix (default: {})", default_matrix_size))
            ->type_name("N")
            ->transform(cli::within(1, max_matrix_size));
        app.add_option("--device", device_,
                       "Without FILE, or with augment: cpu, or a GPU such as cuda:0 (default: cpu)")
            ->type_name("NAME");
        augment_.declare(app);
    }

    cli::Result run() override {
        const int gpu_index = gpu_index_of(device_);
        if (file_ || gpu_index >= 0) {
            ranks::require_one_rank(file_ ? "a workload other than the Cholesky" : "the Cholesky on a GPU");
        }
        const bool limits_memory = options_.budget_bytes || options_.spill_directory;
        if (limits_memory) {
            ranks::require_one_rank("the Cholesky under a budget");
        }
        if (augment_.chosen(file_, options_.time_scale || limits_memory || size_ != 0)) {
            return augment_.run(options_.engine, device_.value_or("cpu"));
        }
        if (file_ && gpu_index >= 0) {
            throw std::invalid_argument{
                "only the Cholesky factorisation runs on a GPU. Leave out --device, or the FILE."};
        }
        if (file_ && size_ != 0) {
            throw std::invalid_argument{"--size applies only to the built-in workload. Leave it out, or the FILE."};
        }
        if (!file_ && options_.time_scale) {
            throw std::invalid_argument{
                "--time-scale applies only to a recorded workflow. Give a FILE, or leave it out."};
        }
        if (gpu_index >= 0 && limits_memory) {
            throw std::invalid_argument{misplaced_budget};
        }
        if (options_.spill_directory && options_.spill_directory->empty()) {
            throw std::invalid_argument{"--spill needs the name of a directory, such as /var/tmp"};
        }
        if (options_.spill_directory && !options_.budget_bytes) {
            throw std::invalid_argument{"--spill takes what does not fit the budget. Give one, as in --budget 512M."};
        }
        if (file_) {
            return run_file(*file_, options_);
        }
        const int size = size_ != 0 ? size_ : default_matrix_size;
        if (limits_memory) {
            return run_cholesky_in_budget(size, options_);
        }
        return gpu_index >= 0 ? run_cholesky_on_gpu(size, options_.engine, gpu_index)
                              : run_cholesky(size, options_.engine);
    }

private:
    std::optional<std::string> file_;
    std::optional<std::string> device_;
    RunOptions options_;
    int size_ = 0;
    augment::Workload augment_;
};

const cli::Registration run_command{"run",
                                    "Run a workflow or a PyTorch trace; without a file, a tiled Cholesky factorisation",
                                    "rwflow run\n"
                                    "rwflow run --device cuda:0 --size 16384\n"
                                    "rwflow run montage.json --workers 4 --trace montage.pftrace\n"
                                    "rwflow run montage.json.gz --time-scale 0.001 --json\n"
                                    "rwflow run resnet_et.json.gz --budget 3G\n"
                                    "rwflow run --size 16384 --budget 256M --spill /var/tmp\n"
                                    "rwflow run augment photos --save sample.jpg",
                                    cli::make<RunCommand>};

}  // namespace
}  // namespace rwflow::workloads
