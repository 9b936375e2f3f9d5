// Packs blocks whose lifetimes are known into as few addresses as it can.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace rwflow::detail {

/// A block that is live from `begin` until before `end`. Neither that time nor its size is 0.
struct Interval {
    std::size_t begin = 0;
    std::size_t end = 0;
    std::size_t size_bytes = 0;
};

struct Offsets {
    std::vector<std::size_t> offsets_bytes;  // Each is a sum of sizes, and so as aligned as all of those are.
    std::size_t size_bytes = 0;
};

/// The most that is live at once, which no packing can beat.
std::size_t peak_bytes(std::span<const Interval> intervals);

/// The result depends on the arguments alone. `effort` is the share of the longest search that it may spend.
Offsets choose_offsets(std::span<const Interval> intervals, double effort = 1);

}  // namespace rwflow::detail
