#include "tools/commands/run/cholesky_run.hpp"

#include <fmt/format.h>

#include <rwflow/library_threads.hpp>
#include <stdexcept>

#include "tools/cli/result.hpp"
#include "tools/commands/ranks/ranks.hpp"
#include "tools/commands/run/report.hpp"
#include "tools/commands/run/stored_cholesky.hpp"

namespace rwflow::workloads {
namespace {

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

cli::Result report_on_cpu(const Cholesky& cholesky, int size, const Plan& plan, const Execution& execution,
                          const Cholesky::TileReader& reader = {}) {
    cli::Result result =
        report(plan, execution.op_seconds, analyse(plan.predecessors, execution.op_seconds), 1.0, execution);
    add_factor(result, cholesky, size, execution, fmt::format("OpenBLAS's {} kernels", Cholesky::kernel_family()),
               "Check OpenBLAS: its serial build is not safe on several workers.", reader);
    result.json["device"] = "cpu";
    return result;
}

}  // namespace

void add_factor(cli::Result& result, const Cholesky& cholesky, int size, const Execution& execution,
                const std::string& how, const char* advice, const Cholesky::TileReader& reader) {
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

}  // namespace rwflow::workloads
