#include "bindings/python/src/layout.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

namespace rwflow::python {
namespace {

using Axis = Layout::Axis;

// Whether some steps along each axis, and up to `slack` single bytes, add up to `distance`.
bool can_reach(std::span<const Axis> axes, std::int64_t slack, std::int64_t distance, int& budget) {
    if (axes.empty()) {
        return distance <= slack;
    }
    const auto [stride, steps] = axes.back();
    const std::span<const Axis> shorter = axes.first(axes.size() - 1);
    std::int64_t rest = slack;
    std::int64_t divisor = stride;
    for (const Axis& axis : shorter) {
        rest += axis.stride_bytes * axis.steps;
        divisor = std::gcd(divisor, axis.stride_bytes);
    }
    if (distance % divisor > slack) {
        return false;
    }
    for (std::int64_t taken = std::min(steps, distance / stride); taken >= 0 && distance - taken * stride <= rest;
         --taken) {
        if (--budget < 0 || can_reach(shorter, slack, distance - taken * stride, budget)) {
            return true;
        }
    }
    return false;
}

}  // namespace

Layout::Layout(const void* first, std::int64_t element_bytes, std::vector<Axis> view) {
    if (element_bytes == 0 || std::ranges::any_of(view, [](const Axis& axis) { return axis.steps < 0; })) {
        return;
    }
    begin = reinterpret_cast<std::intptr_t>(first);
    end = begin + element_bytes;
    for (Axis& axis : view) {
        (axis.stride_bytes < 0 ? begin : end) += axis.stride_bytes * axis.steps;
        axis.stride_bytes = std::abs(axis.stride_bytes);
    }
    scale = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(end - begin)));
    run_bytes = element_bytes;
    std::ranges::sort(view);
    for (const Axis& axis : view) {
        if (axis.steps == 0 || (axes.empty() && axis.stride_bytes <= run_bytes)) {
            run_bytes += axis.stride_bytes * axis.steps;
        } else if (!axes.empty() && axis.stride_bytes == axes.back().stride_bytes * (axes.back().steps + 1)) {
            axes.back().steps += axis.steps * (axes.back().steps + 1);
        } else {
            axes.push_back(axis);
        }
    }
}

// A shared byte is so many steps up from this one's first byte, and so many down from the other's last.
bool Layout::overlaps(const Layout& other) const {
    if (begin >= other.end || other.begin >= end) {
        return false;
    }
    thread_local std::vector<Axis> both;
    both.clear();
    for (auto mine = axes.begin(), theirs = other.axes.begin(); mine != axes.end() || theirs != other.axes.end();) {
        const Axis next = *(theirs == other.axes.end() || (mine != axes.end() && *mine < *theirs) ? mine++ : theirs++);
        if (!both.empty() && both.back().stride_bytes == next.stride_bytes) {
            both.back().steps += next.steps;
        } else {
            both.push_back(next);
        }
    }
    int budget = 1000;
    return can_reach(both, run_bytes + other.run_bytes - 2, other.end - 1 - begin, budget);
}

bool Layout::covers(const Layout& other) const noexcept {
    return axes.empty() && begin <= other.begin && other.end <= end;
}

}  // namespace rwflow::python
