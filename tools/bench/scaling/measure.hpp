// The parts whose cases each give one figure: how rwflow bears more workers, more work, more pushers, neighbours, views
// and piles, whole programs beside their forms on oneTBB and OpenMP, and its own share of a launch on a GPU.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "tools/bench/comparison.hpp"
#include "tools/cli/fwd.hpp"

namespace rwflow::bench {

inline constexpr std::array<std::string_view, 19> scaling_parts{
    "crowding", "idle",      "lifetime",    "growth",     "latency",   "pushers",   "shards",
    "sharing",  "views",     "piles",       "footprint",  "backlog",   "recursion", "suspended",
    "heat",     "gradients", "launch-time", "tiny-calls", "long-calls"};

/// Adds to `result`. A wrong result, a crash or a hang fails the command; a missed target is only reported.
void measure_scaling(const std::vector<std::string_view>& parts, const ComparisonSettings& settings,
                     int timeout_seconds, cli::Result& result);

}  // namespace rwflow::bench
