// OpenMP tasks with `depend`. Built by g++ it measures libgomp, and by clang++ libomp.
#include "tools/bench/harness/runtime.hpp"

namespace rwflow::bench {
namespace {

// One construct for each number of inputs: an `iterator` clause would build its list at run time.
void spawn(Workload* workload, const Step* step) {
    // The compilers do not count a `depend` clause as a use.
    [[maybe_unused]] Slot* const out = &workload->slots[step->output];
    [[maybe_unused]] const Slot* const a = &workload->slots[step->input[0]];
    [[maybe_unused]] const Slot* const b = &workload->slots[step->input[1]];
    [[maybe_unused]] const Slot* const c = &workload->slots[step->input[2]];
    switch (step->input_count) {
        case 0:  // NOLINT(bugprone-branch-clone): the clauses differ
#pragma omp task priority(step->priority) depend(inout : out[0])
            workload->execute(*step);
            break;
        case 1:
#pragma omp task priority(step->priority) depend(inout : out[0]) depend(in : a[0])
            workload->execute(*step);
            break;
        case 2:
#pragma omp task priority(step->priority) depend(inout : out[0]) depend(in : a[0], b[0])
            workload->execute(*step);
            break;
        default:
#pragma omp task priority(step->priority) depend(inout : out[0]) depend(in : a[0], b[0], c[0])
            workload->execute(*step);
    }
}

class OpenMp final : public Runtime {
public:
    OpenMp(Workload& workload, int workers) : workload_{workload}, threads_{workers} {}

    // The pushing thread is one of the team, and the barrier at the end waits for the tasks.
    void run() override {
#pragma omp parallel num_threads(threads_)
#pragma omp single nowait
        for (const Step& step : workload_.steps) {
            spawn(&workload_, &step);
        }
    }

private:
    Workload& workload_;
    int threads_;
};

}  // namespace

std::unique_ptr<Runtime> start_runtime(Workload& workload, int workers) {
    return std::make_unique<OpenMp>(workload, workers);
}

std::string runtime_version() {
#ifdef __clang__
    return "libomp of clang " + std::to_string(__clang_major__);
#else
    return "libgomp of GCC " + std::to_string(__GNUC__);
#endif
}

}  // namespace rwflow::bench
