// For tools/bench/tracing.py. Reads lines `PATTERN OPS WORKERS [TRACE]`, and answers each with the nanoseconds that
// an operation took: on the clock, and of CPU time. Both include the end of the engine, which completes the trace.
#include <chrono>
#include <ctime>
#include <iostream>
#include <map>
#include <rwflow/rwflow.hpp>
#include <sstream>

#include "tools/bench/drivers/on_engine.hpp"
#include "tools/bench/harness/clock.hpp"

namespace {

using rwflow::bench::Step;
using rwflow::bench::Workload;

// A short workload is pushed again and again, so that its steps stay in the cache.
constexpr int pass_ops = 20'000;

void measure(Workload& workload, int ops, const rwflow::Options& options) {
    rwflow::Engine engine{options};
    const std::vector<rwflow::Var> vars = rwflow::bench::make_vars(engine, workload.slots.size());

    const std::clock_t cpu_start = std::clock();
    const std::size_t passes = (static_cast<std::size_t>(ops) - 1) / workload.steps.size() + 1;
    const double wall_ns = rwflow::bench::elapsed_ns([&] {
        for (std::size_t pass = 0; pass < passes; ++pass) {
            for (const Step& step : workload.steps) {
                push_step(engine, vars, workload, step);
            }
        }
        engine.shutdown(std::chrono::seconds{60});
    });
    const double cpu_ns = 1e9 * static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
    const auto pushed = static_cast<double>(passes * workload.steps.size());
    std::cout << wall_ns / pushed << ' ' << cpu_ns / pushed << std::endl;
}

}  // namespace

int main() {
    try {
        std::map<std::string, Workload> workloads;
        for (std::string line; std::getline(std::cin, line);) {
            std::istringstream words{line};
            std::string pattern;
            int ops = 0;
            rwflow::Options options;
            words >> pattern >> ops >> options.workers >> std::ws;
            std::getline(words, options.trace);
            ops = std::max(ops, 1);
            if (!workloads.contains(pattern)) {
                workloads.emplace(pattern, rwflow::bench::make_workload(pattern, pass_ops));
            }
            measure(workloads.at(pattern), ops, options);
        }
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
