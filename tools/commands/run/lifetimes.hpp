// When the buffers of a plan are live, if its operations run one at a time.
#pragma once

#include <cstdint>
#include <vector>

#include "tools/commands/run/belady.hpp"
#include "tools/commands/run/plan.hpp"

namespace rwflow::workloads {

/// Live over the operations [lower, upper): from its first user to its last.
struct Lifetime {
    std::uint64_t lower = 0;
    std::uint64_t upper = 0;
    std::uint64_t size_bytes = 0;
};

/// One for each buffer of the plan.
std::vector<Lifetime> lifetimes_of(const Plan& plan);

/// The most bytes that are live at once, and the first operation during which they are.
struct Peak {
    std::uint64_t size_bytes = 0;
    Index op = 0;
};
Peak serial_peak(const Plan& plan);

/// Adds an operation whose variables are the demand's units.
void add_to(Demand& demand, const PlannedOp& op);
/// For a plan with sizes. Each input is filled by an operation of its own, just before its first reader.
Demand demand_of(const Plan& plan, bool keeps_buffers = false);

}  // namespace rwflow::workloads
