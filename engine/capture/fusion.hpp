// Fuses operations into bundles, each of which one worker runs from start to end.
#pragma once

#include <span>
#include <vector>

#include "engine/capture/dag.hpp"

namespace rwflow::detail {

struct Fusion {
    Lists<Dag::Node> bundles;     // The operations of each, in an order in which they can run.
    Dag order;                    // Among the bundles.
    std::vector<double> path_ns;  // From the start of each to the end of the longest path through it.
};

/// Tries several sizes of bundle, and keeps the one with which `workers` should finish first. Priorities ask for an
/// order, so with them only what is tiny is fused.
Fusion fuse(const Dag& operations, std::span<const float> costs_ns, int workers, bool has_priorities);

}  // namespace rwflow::detail
