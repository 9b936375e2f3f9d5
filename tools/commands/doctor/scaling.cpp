#include "tools/commands/doctor/scaling.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <limits>
#include <rwflow/engine.hpp>

#include "engine/base/fold.hpp"
#include "tools/cli/progress.hpp"

namespace rwflow::doctor {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int rounds = 3;  // The best one counts.
constexpr std::size_t ops_per_worker = 100;
constexpr double op_seconds = 1e-3;  // A round then spans a period of the cgroup's quota.

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>{Clock::now() - start}.count(); }

double thread_seconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// A fixed amount of arithmetic, unlike `compute_for`: a slower clock or a shared core must show.
void compute(std::uint64_t steps) {
    volatile std::uint64_t state = 0;
    for (std::uint64_t step = 0; step < steps; ++step) {
        state = detail::fold(state, step);
    }
}

std::uint64_t steps_per_operation() {
    constexpr std::uint64_t probe_steps = 20'000;
    double best_seconds = std::numeric_limits<double>::max();
    for (int probe = 0; probe < 10; ++probe) {
        const Clock::time_point start = Clock::now();
        compute(probe_steps);
        best_seconds = std::min(best_seconds, std::max(seconds_since(start), 1e-6));
    }
    return static_cast<std::uint64_t>(probe_steps * op_seconds / best_seconds);
}

struct Round {
    double ops_per_second = 0;
    double cpu_share = 0;
};

Round run_round(Engine& engine, std::uint64_t steps) {
    struct Times {
        double wall_seconds;
        double cpu_seconds;
    };
    std::vector<Times> times(ops_per_worker * static_cast<std::size_t>(engine.workers()));
    const Clock::time_point start = Clock::now();
    for (Times& mine : times) {
        const auto body = [&mine, steps] {
            const double cpu_start = thread_seconds();
            const Clock::time_point op_start = Clock::now();
            compute(steps);
            mine = {seconds_since(op_start), thread_seconds() - cpu_start};
        };
        engine.push(body, {});
    }
    engine.wait_all();
    const double seconds = seconds_since(start);
    Times sum{};
    for (const Times& each : times) {
        sum = {sum.wall_seconds + each.wall_seconds, sum.cpu_seconds + each.cpu_seconds};
    }
    return {static_cast<double>(times.size()) / seconds, std::min(1.0, sum.cpu_seconds / sum.wall_seconds)};
}

double time_empty_operation(Engine& engine) {
    constexpr int ops = 20'000;
    std::vector<Var> variables(64);
    std::generate(variables.begin(), variables.end(), [&] { return engine.var(); });
    double best_seconds = std::numeric_limits<double>::max();
    for (int round = 0; round < rounds; ++round) {
        const Clock::time_point start = Clock::now();
        for (std::size_t op = 0; op < ops; ++op) {
            engine.push([] {}, {write(variables[op % variables.size()])});
        }
        engine.wait_all();
        best_seconds = std::min(best_seconds, seconds_since(start));
    }
    return best_seconds / ops;
}

}  // namespace

Scaling measure_scaling(int most_workers) {
    Scaling scaling;
    for (int workers = 1; workers < most_workers; workers *= 2) {
        scaling.points.push_back({.workers = workers});
    }
    scaling.points.push_back({.workers = most_workers});

    cli::Progress progress{"scaling test"};
    const std::uint64_t steps = steps_per_operation();
    double one_worker_rate = 0;
    int rounds_done = 0;
    for (ScalingPoint& point : scaling.points) {
        Engine engine{Options{.workers = point.workers}};
        Round best;
        for (int round = 0; round < rounds; ++round) {
            const Round next = run_round(engine, steps);
            best = next.ops_per_second > best.ops_per_second ? next : best;
            progress.show(++rounds_done, static_cast<double>(rounds * scaling.points.size()));
        }
        one_worker_rate = point.workers == 1 ? best.ops_per_second : one_worker_rate;
        point.speedup = best.ops_per_second / one_worker_rate;
        point.cpu_share = best.cpu_share;
        if (point.workers == most_workers) {
            scaling.operation_seconds = time_empty_operation(engine);
        }
    }
    return scaling;
}

}  // namespace rwflow::doctor
