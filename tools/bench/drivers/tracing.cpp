// For tools/bench/tracing.py. Reads lines `PATTERN OPS WORKERS [TRACE]`, and answers each with the nanoseconds that
// an operation took: on the clock, and of CPU time. Both include the end of the engine, which completes the trace.
#include <chrono>
#include <ctime>
#include <iostream>
#include <map>
#include <rwflow/rwflow.hpp>
#include <sstream>

#include "tools/bench/harness/workload.hpp"

namespace {

using rwflow::bench::Step;
using rwflow::bench::Workload;

// A short workload is pushed again and again, so that its steps stay in the cache.
constexpr int pass_ops = 20'000;

void measure(Workload& workload, int ops, const rwflow::Options& options) {
    rwflow::Engine engine{options};
    std::vector<rwflow::Var> vars(workload.slots.size());
    std::ranges::generate(vars, [&] { return engine.var(); });
    std::array<rwflow::Access, 1 + Step::max_inputs> accesses;

    const auto start = std::chrono::steady_clock::now();
    const std::clock_t cpu_start = std::clock();
    const std::size_t passes = (static_cast<std::size_t>(ops) - 1) / workload.steps.size() + 1;
    for (std::size_t pass = 0; pass < passes; ++pass) {
        for (const Step& step : workload.steps) {
            std::size_t count = 0;
            accesses[count++] = rwflow::write(vars[step.output]);
            for (const int input : step.inputs()) {
                accesses[count++] = rwflow::read(vars[input]);
            }
            engine.push([&workload, &step] { workload.execute(step); }, std::span{accesses}.first(count));
        }
    }
    engine.shutdown(std::chrono::seconds{60});
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    const double cpu_ns = 1e9 * static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
    const auto pushed = static_cast<double>(passes * workload.steps.size());
    std::cout << took.count() / pushed << ' ' << cpu_ns / pushed << std::endl;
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
