// The two measurements that a driver takes.
#pragma once

#include <functional>
#include <memory>

#include "tools/bench/harness/runtime.hpp"

namespace rwflow::bench {

using StartRuntime = std::function<std::unique_ptr<Runtime>(Workload& workload)>;

/// Times for one operation.
struct Cost {
    double wall_ns;
    double plain_loop_ns;
};

/// @throws std::runtime_error  if the runtime's results differ from those of a plain loop.
Cost measure_cost(Workload& workload, const StartRuntime& start);

/// METG(50%): the least core time per operation at which half of the time of `cores` cores goes to the bodies.
/// `cost_at` measures bodies of the given `Workload::spins`. Infinity if the longest bodies are too short.
double find_metg_ns(int cores, const std::function<Cost(int spins)>& cost_at);

}  // namespace rwflow::bench
