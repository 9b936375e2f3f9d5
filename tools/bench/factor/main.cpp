// The main() of the drivers that factor a real matrix. `rwflow bench` runs one of
//
//     DRIVER version
//     DRIVER library
//     DRIVER tile-TILE SIZE WORKERS
//     DRIVER dpotrf SIZE THREADS
//
// The result is the runtime's version, that of OpenBLAS, or the nanoseconds of one factorisation.
#include <algorithm>
#include <array>
#include <limits>

#include "tools/bench/harness/reply.hpp"
#include "tools/bench/harness/timing.hpp"
#include "tools/commands/run/cholesky.hpp"

namespace rwflow::bench {
namespace {

using workloads::Cholesky;
using workloads::Index;

/// A way to write the program. Runtimes differ in which suits them, so each tries all.
struct Way {
    Cholesky::Order order;
    bool with_priorities;
};
constexpr std::array<Way, 4> ways{{
    {Cholesky::Order::right_looking, false},
    {Cholesky::Order::right_looking, true},
    {Cholesky::Order::left_looking, false},
    {Cholesky::Order::left_looking, true},
}};

/// Factors one matrix again and again.
class CheckedMatrix {
public:
    explicit CheckedMatrix(Cholesky& cholesky)
        : cholesky_{cholesky}, elements_{cholesky.elements()}, original_{elements_.begin(), elements_.end()} {}

    /// The first factor must have a small residual, and each later one the same bits.
    template <class Factor>
    double pass_ns(const Factor& factor) {
        std::ranges::copy(original_, elements_.begin());
        const double time_ns = elapsed_ns(factor);
        if (!std::ranges::equal(elements_, first_factor_)) {
            if (!first_factor_.empty()) {
                throw std::runtime_error{"two passes gave different factors"};
            }
            if (cholesky_.residual() > cholesky_.residual_limit()) {
                throw std::runtime_error{"the factor is wrong"};
            }
            first_factor_.assign(elements_.begin(), elements_.end());
        }
        return time_ns;
    }

private:
    Cholesky& cholesky_;
    std::span<double> elements_;
    std::vector<double> original_;
    std::vector<double> first_factor_;
};

/// The longest path from the start of each step to the end, in thirds of a tile's cube of floating-point operations.
void set_priorities(const Cholesky& cholesky, Workload& workload) {
    constexpr std::array<int, 4> cost_of_kernel{1, 3, 3, 6};
    // For each tile, the longest path of a later step that uses it. No step changes a tile that an earlier one has
    // read.
    std::vector<int> later(cholesky.tile_count());
    for (Index index = cholesky.task_count(); index-- > 0;) {
        Step& step = workload.steps[index];
        step.priority = later[step.output] += cost_of_kernel[static_cast<std::size_t>(cholesky.call(index).kernel)];
        for (const int input : step.inputs()) {
            later[input] = std::max(later[input], step.priority);
        }
    }
}

void write_steps(Cholesky& cholesky, Way way, Workload& workload) {
    cholesky.reorder(way.order);
    workload.steps.clear();
    for (Index index = 0; index < cholesky.task_count(); ++index) {
        const Cholesky::Call call = cholesky.call(index);
        workload.append(static_cast<int>(call.target), {static_cast<int>(call.left), static_cast<int>(call.right)});
    }
    if (way.with_priorities) {
        set_priorities(cholesky, workload);
    }
}

double tiled_ns(int size, int tile_size, int workers) {
    workloads::set_openblas_threads(1);
    workloads::stop_openblas_threads();
    Cholesky cholesky{size, tile_size};
    CheckedMatrix matrix{cholesky};
    Workload workload;
    workload.slots.resize(cholesky.tile_count());
    workload.kernel = [&cholesky](std::size_t index) { cholesky.perform(static_cast<Index>(index)); };
    const std::unique_ptr<Runtime> runtime = start_runtime(workload, workers);
    const auto pass_ns = [&](Way way) {
        write_steps(cholesky, way, workload);
        runtime->prepare();
        return matrix.pass_ns([&] { runtime->run(); });
    };
    pass_ns(ways.front());  // Starts threads, and fills free lists.
    double best_ns = std::numeric_limits<double>::infinity();
    for (const Way way : ways) {
        best_ns = std::min(best_ns, pass_ns(way));
    }
    return best_ns;
}

/// As many passes as a runtime has, of which the best counts too.
double dpotrf_ns(int size, int threads) {
    workloads::set_openblas_threads(threads);
    Cholesky cholesky{size, size};
    CheckedMatrix matrix{cholesky};
    double best_ns = std::numeric_limits<double>::infinity();
    for (std::size_t pass = 0; pass <= ways.size(); ++pass) {
        best_ns = std::min(best_ns, matrix.pass_ns([&] { cholesky.perform(0); }));
    }
    return best_ns;
}

std::string answer(const std::vector<std::string>& words) {
    if (words.size() == 2 && words[1] == "version") {
        return runtime_version();
    }
    if (words.size() == 2 && words[1] == "library") {
        return Cholesky::library_version() + " (" + Cholesky::kernel_family() + " kernels)";
    }
    if (words.size() == 4 && std::stoi(words[2]) > 0 && std::stoi(words[3]) > 0) {
        const int size = std::stoi(words[2]);
        const int workers = std::stoi(words[3]);
        if (words[1] == "dpotrf") {
            return std::to_string(dpotrf_ns(size, workers));
        }
        constexpr std::string_view prefix = "tile-";
        if (const int tile = words[1].starts_with(prefix) ? std::stoi(words[1].substr(prefix.size())) : 0; tile > 0) {
            return std::to_string(tiled_ns(size, tile, workers));
        }
    }
    refuse_arguments();
}

}  // namespace
}  // namespace rwflow::bench

int main(int argc, char** argv) { return rwflow::bench::reply({argv, argv + argc}, rwflow::bench::answer); }
