// `rwflow run`: a recorded workflow, or without a file, a tiled Cholesky factorisation.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <optional>
#include <rwflow/library_threads.hpp>
#include <stdexcept>
#include <utility>

#include "engine/device/placement.hpp"
#include "engine/support/text.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/concat.hpp"
#include "tools/cli/input_file.hpp"
#include "tools/workloads/cholesky.hpp"
#include "tools/workloads/compute.hpp"
#include "tools/workloads/report.hpp"
#include "tools/workloads/wfformat.hpp"

namespace rwflow::workloads {
namespace {

using cli::concat;

constexpr double default_run_seconds = 3;
constexpr double max_time_scale = 1e6;
constexpr int default_matrix_size = 6144;
constexpr int max_matrix_size = 32768;
// Large enough for OpenBLAS to near its peak, and small enough to feed dozens of workers at the default size.
constexpr int tile_size = 256;

Plan load_plan(const std::string& path) {
    std::string text = cli::read_text_file(path);
    try {
        // Two statements, so that the text and the document are freed before planning starts.
        Workflow workflow = read_wfformat(cli::Json::parse(std::exchange(text, {})));
        return make_plan(std::move(workflow));
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{cli::unreadable(path) + error.what()};
    }
}

double default_time_scale(const Analysis& analysis, int workers) {
    const auto granted = static_cast<int>(detail::place_workers(0, Pinning::none).workers.size());
    const double bound_seconds = lower_bound_seconds(analysis, std::min(workers, granted));
    return bound_seconds > default_run_seconds ? default_run_seconds / bound_seconds : 1.0;
}

cli::Result run_workflow(const std::string& path, int workers, std::optional<double> chosen_scale) {
    stop_openblas_threads();
    const Plan plan = load_plan(path);
    for (const std::string& warning : plan.warnings) {
        std::cerr << "rwflow: warning: " << warning << '\n';
    }
    const Analysis analysis = analyse(plan.predecessors, plan.seconds);
    Engine engine{options_for(plan, workers)};
    const double scale = chosen_scale ? *chosen_scale : default_time_scale(analysis, engine.workers());
    const auto work = [&](Index op) { compute_for(plan.seconds[op] * scale); };

    cli::Result result = report(plan, plan.seconds, analysis, scale, execute(engine, plan, analysis.ranking, work));
    result.text = concat("Workflow ", path == "-" ? "from stdin" : detail::quote(path), '\n', result.text);
    result.json.emplace_back("workload", "wfformat");
    return result;
}

Execution factor(Cholesky& cholesky, const Plan& plan, int workers) {
    Options options = options_for(plan, workers);
    const std::vector<LibraryReport> libraries = limit_library_threads(options);
    stop_openblas_threads();
    Engine engine{options};
    Resource blas;
    for (const LibraryReport& library : libraries) {
        const int limit = library.max_concurrent_calls;
        if (library.kind == LibraryKind::openblas && limit > 0 && limit < engine.workers()) {
            blas = engine.resource(limit, "blas");
        }
    }
    const auto work = [&](Index op) { cholesky.perform(plan.ops[op].task); };
    return execute(engine, plan, analyse(plan.predecessors, plan.seconds).ranking, work, {blas});
}

cli::Result run_cholesky(int size, int workers) {
    Cholesky cholesky{size, tile_size};
    const Plan plan = make_plan(cholesky.workflow());
    const Execution execution = factor(cholesky, plan, workers);
    const double gflops = cholesky.flop() / execution.makespan_seconds * 1e-9;
    const double residual = cholesky.residual();
    const double limit = cholesky.residual_limit();
    const std::string kernels = Cholesky::kernel_family();

    cli::Result result =
        report(plan, execution.op_seconds, analyse(plan.predecessors, execution.op_seconds), 1.0, execution);
    result.text = concat(
        "Cholesky factorisation of a ", size, " x ", size, " matrix, in tiles of ", tile_size, " x ", tile_size, '\n',
        result.text, report_line("residual", concat(std::setprecision(2), residual, " (limit ", limit, ")")),
        report_line("speed", concat(cli::fixed(gflops, 1), " GFLOP/s, with OpenBLAS's ", kernels, " kernels")));
    result.json.insert(result.json.end(),
                       {{"workload", "cholesky"},
                        {"size", size},
                        {"tile_size", tile_size},
                        {"gflops", gflops},
                        {"residual", residual},
                        {"residual_limit", limit},
                        {"factor_digest", concat(std::hex, std::setfill('0'), std::setw(16), cholesky.digest())},
                        {"openblas_kernels", kernels}});
    if (result.failure.empty() && residual > limit) {
        result.failure = concat("the factor is wrong: its residual is ", residual, ", above ", limit,
                                ". Check OpenBLAS: its serial build is not safe on several workers.");
    }
    return result;
}

class RunCommand final : public cli::Command {
public:
    void declare(cli::Arguments& arguments) override {
        arguments.text("FILE", "", "A WfFormat 1.5 workflow, gzipped or not; - is stdin", file_);
        arguments.workers(workers_);
        arguments.number("--time-scale", "X",
                         "With FILE: each task computes for X times its recorded time; 0 is no work "
                         "(default: a run of about 3 seconds)",
                         time_scale_, 0, max_time_scale);
        arguments.integer("--size", "N",
                          concat("Without FILE: rows of the matrix (default: ", default_matrix_size, ")"), size_, 1,
                          max_matrix_size);
    }

    cli::Result run() override {
        if (file_ && size_ != 0) {
            throw std::invalid_argument{"--size applies only to the built-in workload. Leave it out, or the FILE."};
        }
        if (!file_ && time_scale_) {
            throw std::invalid_argument{
                "--time-scale applies only to a recorded workflow. Give a FILE, or leave it out."};
        }
        return file_ ? run_workflow(*file_, workers_, time_scale_)
                     : run_cholesky(size_ != 0 ? size_ : default_matrix_size, workers_);
    }

private:
    std::optional<std::string> file_;
    int workers_ = 0;
    std::optional<double> time_scale_;
    int size_ = 0;
};

const cli::Registration registration{"run", "Run a recorded workflow; without a file, a tiled Cholesky factorisation",
                                     "rwflow run\n"
                                     "rwflow run montage.json --workers 4\n"
                                     "rwflow run montage.json.gz --time-scale 0.001 --json",
                                     cli::make<RunCommand>};

}  // namespace
}  // namespace rwflow::workloads
