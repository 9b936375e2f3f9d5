// What rwflow's own drivers share.
#pragma once

#include <algorithm>
#include <rwflow/rwflow.hpp>

#include "tools/bench/harness/runtime.hpp"

namespace rwflow::bench {

inline std::vector<Var> make_vars(Engine& engine, std::size_t count) {
    std::vector<Var> vars(count);
    std::ranges::generate(vars, [&] { return engine.var(); });
    return vars;
}

/// Pushes `step` on bare variables, of which there is one for each of the workload's slots.
inline void push_step(Engine& engine, const std::vector<Var>& vars, Workload& workload, const Step& step) {
    std::array<Access, 1 + Step::max_inputs> accesses;
    std::size_t count = 0;
    accesses[count++] = write(vars[step.output]);
    for (const int input : step.inputs()) {
        accesses[count++] = read(vars[input]);
    }
    const auto body = [&workload, &step] { workload.execute(step); };
    if (step.priority == 0) {
        engine.push(body, std::span{accesses}.first(count));
    } else {
        engine.push(body, std::span{accesses}.first(count), {.priority = step.priority});
    }
}

/// Pushes a workload's steps in each pass, or captures them once and launches the replay.
class OnEngine : public Runtime {
public:
    OnEngine(Workload& workload, int workers) : workload_{workload}, engine_{Options{.workers = workers}} {}

    // The first launch pushes the steps, and the next two measure them and plan. The harness makes the third.
    void prepare() final {
        if (workload_.captured) {
            replay_ = capture(engine_, [this] { push_steps(); });
            for (int launch = 0; launch < 2; ++launch) {
                run();
                workload_.take_results();
            }
        }
    }

    void run() final {
        replay_ ? replay_.launch() : push_steps();
        engine_.wait_all();
    }

protected:
    Workload& workload() noexcept { return workload_; }
    Engine& engine() noexcept { return engine_; }

private:
    virtual void push_steps() = 0;

    Workload& workload_;
    Engine engine_;
    Replay replay_;
};

}  // namespace rwflow::bench
