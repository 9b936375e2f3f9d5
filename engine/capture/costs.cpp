#include "engine/capture/costs.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/capture/tuning.hpp"

namespace rwflow::detail {
namespace {

// Sizes within a factor of about 1.4 are one.
long size_class_of(std::span<const Use> uses) {
    double bytes = 1;
    for (const Use use : uses) {
        const Region region = use.bytes();
        auto own = static_cast<double>(region.run_bytes);
        for (const Region::Axis& axis : region.used_axes()) {
            own *= static_cast<double>(axis.count);
        }
        bytes += own;
    }
    return std::lround(2 * std::log2(bytes));
}

}  // namespace

std::vector<float> even_out(std::span<const float> costs_ns, const Sequence& sequence, std::size_t first,
                            const Lists<Use>& uses) {
    std::map<std::pair<const BodyType*, long>, std::vector<std::size_t>> kinds;
    for (std::size_t node = 0; node < costs_ns.size(); ++node) {
        kinds[{sequence.operations[first + node].type, size_class_of(uses[node])}].push_back(node);
    }
    std::vector<float> evened(costs_ns.begin(), costs_ns.end());
    for (auto& [kind, nodes] : kinds) {
        const auto middle = nodes.begin() + std::ssize(nodes) / 2;
        std::ranges::nth_element(nodes, middle, {}, [&](std::size_t node) { return costs_ns[node]; });
        const float median_ns = costs_ns[*middle];
        for (const std::size_t node : nodes) {
            const bool is_near =
                std::max(costs_ns[node], median_ns) <= tuning::noise_factor * std::min(costs_ns[node], median_ns);
            evened[node] = is_near ? median_ns : costs_ns[node];
        }
    }
    return evened;
}

}  // namespace rwflow::detail
