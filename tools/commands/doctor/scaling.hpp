// A short test of how well independent operations scale on this machine.
#pragma once

#include <vector>

namespace rwflow::doctor {

struct ScalingPoint {
    int workers = 0;
    /// Operations per second, over those of one worker.
    double speedup = 0;
    /// The part of their time inside operations for which the workers had a CPU.
    double cpu_share = 0;
};

struct Scaling {
    /// For 1, 2, 4 and so on, up to the most workers.
    std::vector<ScalingPoint> points;
    /// From push to end, for an empty operation with the most workers.
    double operation_seconds = 0;
};

/// Takes about 0.3 s for each point.
Scaling measure_scaling(int most_workers);

}  // namespace rwflow::doctor
