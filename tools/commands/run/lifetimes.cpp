#include "tools/commands/run/lifetimes.hpp"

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

void add_to(Demand& demand, const PlannedOp& op) {
    demand.add_operation();
    for (const Index variable : op.reads) {
        demand.use(variable, Demand::Use::read);
    }
    for (const Index variable : op.writes) {
        demand.use(variable, Demand::Use::overwrite);
    }
}

Demand demand_of(const Plan& plan, bool keeps_buffers) {
    Demand demand;
    for (const std::uint64_t size_bytes : plan.sizes_bytes) {
        demand.add_unit(size_bytes, keeps_buffers);
    }
    const std::vector<Lifetime> lifetimes = lifetimes_of(plan);
    for (Index op = 0; op < plan.ops.size(); ++op) {
        for (const Index variable : plan.ops[op].reads) {
            if (lifetimes[variable].lower == op) {
                demand.add_operation();
                demand.use(variable, Demand::Use::overwrite);
            }
        }
        add_to(demand, plan.ops[op]);
    }
    return demand;
}

}  // namespace rwflow::workloads
