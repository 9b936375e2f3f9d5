#include "tools/commands/run/lifetimes.hpp"

#include "tools/cli/input_file.hpp"
#include "tools/commands/run/document.hpp"
#include "tools/commands/run/recording.hpp"

namespace rwflow::workloads {

std::vector<Lifetime> lifetimes_of(const Plan& plan) {
    std::vector<Lifetime> lifetimes(plan.sizes_bytes.size());
    for (Index op = 0; op < plan.ops.size(); ++op) {
        for (const std::vector<Index>* variables : {&plan.ops[op].reads, &plan.ops[op].writes}) {
            for (const Index variable : *variables) {
                Lifetime& lifetime = lifetimes.at(variable);
                lifetime = {lifetime.upper == 0 ? op : lifetime.lower, op + 1, plan.sizes_bytes[variable]};
            }
        }
    }
    return lifetimes;
}

std::vector<Lifetime> lifetimes_of_trace(const std::string& path) {
    const Recording recording = load_recording(path);
    if (!recording.trace_schema) {
        refuse(cli::unreadable(path), "it is a workflow, not a PyTorch execution trace");
    }
    return lifetimes_of(recording.plan);
}

Peak serial_peak(const Plan& plan) {
    std::vector<std::uint64_t> taken_bytes(plan.ops.size() + 1);
    std::vector<std::uint64_t> returned_bytes(plan.ops.size() + 1);
    for (const Lifetime& lifetime : lifetimes_of(plan)) {
        taken_bytes[lifetime.lower] += lifetime.size_bytes;
        returned_bytes[lifetime.upper] += lifetime.size_bytes;
    }
    Peak peak;
    std::uint64_t live_bytes = 0;
    for (Index op = 0; op < plan.ops.size(); ++op) {
        live_bytes = live_bytes - returned_bytes[op] + taken_bytes[op];
        if (live_bytes > peak.size_bytes) {
            peak = {live_bytes, op};
        }
    }
    return peak;
}

}  // namespace rwflow::workloads
