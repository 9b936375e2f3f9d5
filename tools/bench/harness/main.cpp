// The main() of the drivers that run patterns. `rwflow bench` runs one of
//
//     DRIVER version
//     DRIVER PATTERN OPS WORKERS
//
// and reads the line that starts with "result ": the runtime's version, or a time in nanoseconds.
#include <algorithm>
#include <string>
#include <vector>

#include "tools/bench/harness/reply.hpp"
#include "tools/bench/harness/timing.hpp"

namespace rwflow::bench {
namespace {

/// A round trip may put a thread to sleep and wake it, which takes ten times as long as a push or more.
constexpr int ops_per_round_trip = 20;

/// Sizes each stencil to a few milliseconds of work a core, but keeps enough rows to hide the first and last.
Workload metg_stencil(int width, int ops, int spins) {
    constexpr int spins_per_core = 2'000'000;
    constexpr int fewest_rows = 32;
    const int rows = std::max(fewest_rows, std::min(ops / ops_per_round_trip / width, spins_per_core / spins));
    Workload workload = make_stencil(width, rows * width);
    workload.spins = spins;
    return workload;
}

double measure_ns(const std::string& pattern, int ops, int workers) {
    const StartRuntime start = [workers](Workload& workload) { return start_runtime(workload, workers); };
    if (pattern == "metg") {
        return find_metg_ns(workers, [&](int spins) {
            Workload workload = metg_stencil(workers, ops, spins);
            return measure_cost(workload, start);
        });
    }
    if (pattern == "wakeup") {
        Workload workload = make_workload("roundtrip", 1);
        return measure_wake_up_ns(workload, start);
    }
    Workload workload = make_workload(pattern, pattern == "roundtrip" ? std::max(1, ops / ops_per_round_trip) : ops);
    return measure_cost(workload, start).wall_ns;
}

std::string answer(const std::vector<std::string>& words) {
    if (words.size() == 2 && words[1] == "version") {
        return runtime_version();
    }
    if (words.size() == 4 && std::stoi(words[2]) > 0 && std::stoi(words[3]) > 0) {
        return std::to_string(measure_ns(words[1], std::stoi(words[2]), std::stoi(words[3])));
    }
    refuse_arguments();
}

}  // namespace
}  // namespace rwflow::bench

int main(int argc, char** argv) { return rwflow::bench::reply({argv, argv + argc}, rwflow::bench::answer); }
