// Loads a recorded workload of either format, which its content decides.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/commands/run/lifetimes.hpp"
#include "tools/commands/run/plan.hpp"

namespace rwflow::workloads {

struct Recording {
    Plan plan;
    /// Only a PyTorch execution trace has one.
    std::optional<std::string> trace_schema{};
};

/// @throws std::invalid_argument  naming the file and the cause.
Recording load_recording(const std::string& path);

/// The lifetimes of the buffers of the PyTorch execution trace in a file. No size is 0.
/// @throws std::invalid_argument  naming the file and the cause.
std::vector<Lifetime> lifetimes_of_trace(const std::string& path);

}  // namespace rwflow::workloads
