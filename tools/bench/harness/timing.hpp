// The measurements that a driver takes of a workload.
#pragma once

#include <functional>
#include <memory>

#include "tools/bench/harness/clock.hpp"
#include "tools/bench/harness/runtime.hpp"

namespace rwflow::bench {

using StartRuntime = std::function<std::unique_ptr<Runtime>(Workload& workload)>;

/// A workload on a runtime that has started and is warm.
class Passes {
public:
    /// `workload` outlives this.
    Passes(Workload& workload, const StartRuntime& start);

    /// Runs every step once.
    /// @throws std::runtime_error  if the results differ from those of a plain loop.
    double pass_ns();
    [[nodiscard]] double plain_loop_ns() const noexcept { return plain_loop_ns_; }

private:
    Workload& workload_;
    double plain_loop_ns_;
    std::vector<std::uint64_t> expected_;
    std::unique_ptr<Runtime> runtime_;
};

/// Times for one operation.
struct Cost {
    double wall_ns;
    double plain_loop_ns;
};

/// @throws std::runtime_error  if the runtime's results differ from those of a plain loop.
Cost measure_cost(Workload& workload, const StartRuntime& start);

/// The median time of a pass that starts after the runtime has had nothing to do for a while.
double measure_wake_up_ns(Workload& workload, const StartRuntime& start);

/// METG(50%): the least core time per operation at which half of the time of `cores` cores goes to the bodies.
/// `cost_at` measures bodies of the given `Workload::spins`. Infinity if the longest bodies are too short.
double find_metg_ns(int cores, const std::function<Cost(int spins)>& cost_at);

}  // namespace rwflow::bench
