// `rwflow run`: a recorded workflow or PyTorch trace, or without a file, a tiled Cholesky factorisation.
#include <fmt/format.h>

#include <optional>
#include <rwflow/library_threads.hpp>
#include <stdexcept>

#include "engine/base/text.hpp"
#include "engine/cuda/discovery.hpp"
#include "tools/cli/command.hpp"
#include "tools/commands/augment/command.hpp"
#include "tools/commands/ranks/ranks.hpp"
#include "tools/commands/run/cholesky_run.hpp"
#include "tools/commands/run/gpu_cholesky.hpp"
#include "tools/commands/run/recorded_run.hpp"
#include "tools/commands/run/report.hpp"

namespace rwflow::workloads {
namespace {

constexpr double max_time_scale = 1e6;
constexpr int max_matrix_size = 32768;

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
