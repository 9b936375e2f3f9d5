// Deals the bundles of a plan out to seats. See Note [Seats].
#pragma once

#include <span>
#include <vector>

#include "engine/capture/fusion.hpp"

namespace rwflow::detail {

/// The seat of each bundle: the one that has written its data, as far as each level stays balanced. There are at most
/// `workers` seats, and each has a bundle. `uses` are those of the operations, and `bundle_ns` the bundles' times.
std::vector<std::size_t> choose_seats(const Fusion& fusion, const Lists<Use>& uses, std::span<const double> bundle_ns,
                                      int workers);

/// The order in which the seats take their bundles: that of a simulated launch, in which each seat takes its ready
/// bundle with the highest priority, and before that any which takes next to no time. It is topological.
std::vector<Dag::Node> order_by_priority(const Dag& bundles, std::span<const std::size_t> seat_of,
                                         std::span<const double> bundle_ns, std::span<const int> priorities);

}  // namespace rwflow::detail
