// Turns the calls of a PyTorch trace into operations on buffers. docs/reference/cli.md gives the rules.
#pragma once

#include <cstdint>

#include "tools/commands/run/plan.hpp"
#include "tools/commands/run/pytorch.hpp"

namespace rwflow::workloads {

/// Keeps every sum of sizes within 64 bits.
inline constexpr std::uint64_t max_storage_bytes = std::uint64_t{1} << 40;

/// Traces record no durations. An operation takes a dispatch, and one core's pass over its tensors.
inline constexpr double dispatch_seconds = 5e-6;
inline constexpr double bytes_per_second = 1e10;

/// @throws std::invalid_argument  naming the node, for a storage above the limit.
Plan plan_trace(const Trace& trace);

}  // namespace rwflow::workloads
