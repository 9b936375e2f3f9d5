// rwflow, through its public API and with default options.
#include <rwflow/rwflow.hpp>

#include "tools/bench/harness/runtime.hpp"

namespace rwflow::bench {
namespace {

class Rwflow final : public Runtime {
public:
    Rwflow(Workload& workload, int workers) : workload_{workload}, engine_{Options{.workers = workers}} {
        while (vars_.size() < workload.slots.size()) {
            vars_.push_back(engine_.var());
        }
    }

    // The first two launches measure the steps and plan for them. The harness makes the second.
    void prepare() override {
        if (workload_.captured) {
            replay_ = capture(engine_, [this] { push_steps(); });
            run();
            workload_.take_results();
        }
    }

    void run() override {
        replay_ ? replay_.launch() : push_steps();
        engine_.wait_all();
    }

private:
    void push_steps() {
        std::array<Access, 1 + Step::max_inputs> accesses;
        for (const Step& step : workload_.steps) {
            std::size_t count = 0;
            accesses[count++] = write(vars_[step.output]);
            for (const int input : step.inputs()) {
                accesses[count++] = read(vars_[input]);
            }
            const auto body = [&workload = workload_, &step] { workload.execute(step); };
            if (step.priority == 0) {
                engine_.push(body, std::span{accesses}.first(count));
            } else {
                engine_.push(body, std::span{accesses}.first(count), {.priority = step.priority});
            }
            if (workload_.one_at_a_time) {
                engine_.wait(vars_[step.output]);
            }
        }
    }

    Workload& workload_;
    Engine engine_;
    std::vector<Var> vars_;
    Replay replay_;
};

}  // namespace

std::unique_ptr<Runtime> start_runtime(Workload& workload, int workers) {
    return std::make_unique<Rwflow>(workload, workers);
}

std::string runtime_version() { return "rwflow " RWFLOW_VERSION; }

}  // namespace rwflow::bench
