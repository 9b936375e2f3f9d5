// rwflow on bare variables, through `Engine::push` and with default options.
#include "tools/bench/drivers/on_engine.hpp"

namespace rwflow::bench {
namespace {

class OnVariables final : public OnEngine {
public:
    using OnEngine::OnEngine;

private:
    void push_steps() override {
        for (const Step& step : workload().steps) {
            push_step(engine(), vars_, workload(), step);
            if (workload().one_at_a_time) {
                engine().wait(vars_[step.output]);
            }
        }
    }

    std::vector<Var> vars_ = make_vars(engine(), workload().slots.size());
};

}  // namespace

std::unique_ptr<Runtime> start_runtime(Workload& workload, int workers) {
    return std::make_unique<OnVariables>(workload, workers);
}

std::string runtime_version() { return "rwflow " RWFLOW_VERSION; }

}  // namespace rwflow::bench
