#include "tools/bench/harness/timing.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <optional>
#include <thread>

#include "tools/bench/harness/reply.hpp"
#include "tools/bench/harness/statistics.hpp"

namespace rwflow::bench {
namespace {

constexpr int plain_loop_passes = 3;

constexpr double metg_efficiency = 0.5;
constexpr int fewest_spins = 16;
constexpr int most_spins = 1 << 20;  // A millisecond or two.

constexpr int wake_ups = 31;
constexpr std::chrono::milliseconds time_to_fall_asleep{2};

}  // namespace

Passes::Passes(Workload& workload, const StartRuntime& start)
    : workload_{workload}, plain_loop_ns_{std::numeric_limits<double>::infinity()} {
    const auto plain_loop = [&workload] {
        for (const Step& step : workload.steps) {
            workload.execute(step);
        }
    };
    // The best pass counts, before any worker exists: a disturbed one would flatter the efficiency.
    for (int pass = 0; pass < plain_loop_passes; ++pass) {
        plain_loop_ns_ = std::min(plain_loop_ns_, elapsed_ns(plain_loop));
        expected_ = workload.take_results();
    }
    runtime_ = start(workload);
    runtime_->prepare();
    pass_ns();  // Starts threads, and fills caches and free lists.
}

double Passes::pass_ns() {
    const double time_ns = elapsed_ns([this] { runtime_->run(); });
    require_serial_result(workload_.take_results() == expected_);
    return time_ns;
}

Cost measure_cost(Workload& workload, const StartRuntime& start) {
    Passes passes{workload, start};
    const double pass_ns = steady_mean_ns([&] { return passes.pass_ns(); });
    const auto ops = static_cast<double>(workload.steps.size());
    return {.wall_ns = pass_ns / ops, .plain_loop_ns = passes.plain_loop_ns() / ops};
}

double measure_wake_up_ns(Workload& workload, const StartRuntime& start) {
    Passes passes{workload, start};
    std::vector<double> times_ns(wake_ups);
    for (double& time_ns : times_ns) {
        std::this_thread::sleep_for(time_to_fall_asleep);
        time_ns = passes.pass_ns();
    }
    return median_of(times_ns);
}

double find_metg_ns(int cores, const std::function<Cost(int spins)>& cost_at) {
    struct Point {
        double core_ns;
        double efficiency;
    };
    std::optional<Point> last_miss;
    std::optional<double> crossing_ns;
    for (int spins = fewest_spins; spins <= most_spins; spins *= 2) {
        const Cost cost = cost_at(spins);
        const double core_ns = cost.wall_ns * cores;
        const double efficiency = cost.plain_loop_ns / core_ns;
        if (efficiency < metg_efficiency) {
            last_miss = Point{core_ns, efficiency};
            crossing_ns.reset();
        } else if (crossing_ns) {
            // Two sizes in a row must pass. On two cores, a runtime that uses only one is a hair below
            // 50% at every size, and noise would sometimes lift it over.
            return *crossing_ns;
        } else if (last_miss) {
            const double share = (metg_efficiency - last_miss->efficiency) / (efficiency - last_miss->efficiency);
            crossing_ns = last_miss->core_ns + share * (core_ns - last_miss->core_ns);
        } else {
            crossing_ns = core_ns;
        }
    }
    return crossing_ns.value_or(std::numeric_limits<double>::infinity());
}

}  // namespace rwflow::bench
