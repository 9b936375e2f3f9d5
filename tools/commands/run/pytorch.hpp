// Reads the execution traces that PyTorch's profiler writes.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "tools/commands/run/op_schema.hpp"
#include "tools/commands/run/workflow.hpp"

namespace rwflow::workloads {

/// A tensor that has elements.
struct Tensor {
    std::uint64_t storage = 0;  ///< Stands for an address, so it comes back after a free.
    std::uint64_t offset_bytes = 0;
    std::uint64_t size_bytes = 0;
    /// From its first byte to its last, by its strides. 0 if the trace has none.
    std::uint64_t reach_bytes = 0;
    bool written = false;  ///< An argument that is changed in place.
};

/// One call of an operator or of a compiled kernel.
struct Call {
    std::string name;  ///< With the id of its node.
    std::uint64_t node = 0;
    Role role = Role::computes;
    /// The nearest call around it, which comes earlier in the list.
    std::optional<Index> caller{};
    std::vector<Tensor> arguments{};
    std::vector<Tensor> results{};
};

struct Trace {
    std::string schema;
    /// In the order in which they started.
    std::vector<Call> calls{};
    std::vector<std::string> warnings{};
};

/// Whether the document claims to be a trace, of any version.
bool is_pytorch_trace(const nlohmann::json& document);

/// @throws std::invalid_argument  naming the node, if there is one, and the cause.
Trace read_pytorch_trace(const nlohmann::json& document);

}  // namespace rwflow::workloads
