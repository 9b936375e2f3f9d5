// StarPU with its default scheduler, by its cheapest route: tasks filled in directly, on handles without data.
#include <starpu.h>

#include <algorithm>
#include <stdexcept>
#include <system_error>

#include "tools/bench/harness/runtime.hpp"

namespace rwflow::bench {
namespace {

void check(int status, const char* call) {
    if (status != 0) {
        throw std::system_error{-status, std::generic_category(), call};
    }
}

class StarPu final : public Runtime {
public:
    StarPu(Workload& workload, int workers) : handles_(workload.slots.size()) {
        current_workload = &workload;
        starpu_conf settings{};
        check(starpu_conf_init(&settings), "starpu_conf_init");
        settings.ncpus = workers;
        settings.ncuda = 0;
        settings.nopencl = 0;
        check(starpu_init(&settings), "starpu_init");
        if (static_cast<int>(starpu_cpu_worker_get_count()) != workers) {
            starpu_shutdown();
            throw std::runtime_error{"StarPU did not start " + std::to_string(workers) + " workers"};
        }
        for (starpu_data_handle_t& handle : handles_) {
            starpu_void_data_register(&handle);
        }
        int buffers = 0;
        for (starpu_codelet& codelet : codelets_) {
            starpu_codelet_init(&codelet);
            codelet.where = STARPU_CPU;
            codelet.cpu_funcs[0] = &body;
            codelet.nbuffers = ++buffers;
            std::fill_n(codelet.modes, buffers, STARPU_R);
            codelet.modes[0] = STARPU_RW;
        }
    }

    ~StarPu() override {
        for (starpu_data_handle_t handle : handles_) {
            starpu_data_unregister(handle);
        }
        starpu_shutdown();
    }

    void run() override {
        for (Step& step : current_workload->steps) {
            starpu_task* const task = starpu_task_create();
            task->cl = &codelets_[step.input_count];
            task->cl_arg = &step;
            starpu_data_handle_t* handle = task->handles;
            *handle = handles_[step.output];
            for (const int input : step.inputs()) {
                *++handle = handles_[input];
            }
            task->priority = step.priority;
            task->synchronous = current_workload->one_at_a_time;
            check(starpu_task_submit(task), "starpu_task_submit");
        }
        check(starpu_task_wait_for_all(), "starpu_task_wait_for_all");
    }

private:
    static void body(void** /*buffers*/, void* step) { current_workload->execute(*static_cast<const Step*>(step)); }

    // A task carries one pointer without allocating, and a process has one StarPU.
    static inline Workload* current_workload = nullptr;
    std::vector<starpu_data_handle_t> handles_;
    std::array<starpu_codelet, 1 + Step::max_inputs> codelets_{};  // By the number of inputs.
};

}  // namespace

std::unique_ptr<Runtime> start_runtime(Workload& workload, int workers) {
    return std::make_unique<StarPu>(workload, workers);
}

std::string runtime_version() {
    return "StarPU " + std::to_string(STARPU_MAJOR_VERSION) + '.' + std::to_string(STARPU_MINOR_VERSION) + '.' +
           std::to_string(STARPU_RELEASE_VERSION);
}

}  // namespace rwflow::bench
