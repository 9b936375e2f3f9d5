// Note [Fusing]
// Any run of neighbours in a topological order can be a bundle, and no cycle arises. The order here keeps each
// chain together, and lists the chains by their depth, so that neighbours are mostly independent. A wide level is
// cut into bundles of one grain; narrow levels that follow each other share one.
#include "engine/capture/fusion.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "engine/capture/tuning.hpp"

namespace rwflow::detail {
namespace {

using Node = Dag::Node;

/// Each but the last has one successor, and each but the first one predecessor.
struct Chain {
    Node level = 0;
    Node size = 0;
    double cost_ns = 0;
};

/// The operations in one order, and where in it each bundle ends.
struct Cuts {
    const std::vector<Node>* order = nullptr;
    std::vector<std::size_t> ends;

    [[nodiscard]] std::span<const Node> bundle(std::size_t index) const noexcept {
        const std::size_t first = index == 0 ? 0 : ends[index - 1];
        return std::span{*order}.subspan(first, ends[index] - first);
    }
};

// Returns the chains by level, and gives their operations in that order.
std::vector<Chain> find_chains(const Dag& dag, std::span<const float> costs_ns, std::vector<Node>& order) {
    std::vector<Node> successors(dag.size());
    for (Node node = 0; node < dag.size(); ++node) {
        for (const Node from : dag.predecessors(node)) {
            ++successors[from];
        }
    }
    const double negligible_ns = tuning::negligible_share * std::accumulate(costs_ns.begin(), costs_ns.end(), 0.0) /
                                 static_cast<double>(dag.size());
    std::vector<Chain> chains;
    std::vector<Node> chain_of(dag.size());
    for (Node node = 0; node < dag.size(); ++node) {
        const auto before = dag.predecessors(node);
        if (before.size() == 1 && successors[before[0]] == 1 &&
            chains[chain_of[before[0]]].cost_ns + costs_ns[node] <= tuning::longest_bundle_ns) {
            chain_of[node] = chain_of[before[0]];
        } else {
            Node level = 0;
            for (const Node from : before) {
                level = std::max(
                    level, chains[chain_of[from]].level + (chains[chain_of[from]].cost_ns < negligible_ns ? 0 : 1));
            }
            chain_of[node] = static_cast<Node>(chains.size());
            chains.push_back({level});
        }
        ++chains[chain_of[node]].size;
        chains[chain_of[node]].cost_ns += costs_ns[node];
    }

    std::vector<Node> ranked(chains.size());
    std::iota(ranked.begin(), ranked.end(), 0);
    std::ranges::stable_sort(ranked, {}, [&](Node chain) { return chains[chain].level; });
    std::vector<Chain> by_level;
    std::vector<Node> next_place(chains.size());
    for (Node place = 0; const Node chain : ranked) {
        next_place[chain] = std::exchange(place, place + chains[chain].size);
        by_level.push_back(chains[chain]);
    }
    order.resize(dag.size());
    for (Node node = 0; node < dag.size(); ++node) {
        order[next_place[chain_of[node]]++] = node;
    }
    return by_level;
}

std::vector<std::size_t> cut_levels(std::span<const Chain> chains, double grain_ns) {
    std::vector<std::size_t> ends;
    std::size_t place = 0;
    double open_ns = 0;
    const auto close = [&] {
        if (place != (ends.empty() ? 0 : ends.back())) {
            ends.push_back(place);
        }
        open_ns = 0;
    };
    while (!chains.empty()) {
        std::size_t count = 0;
        double level_ns = 0;
        for (; count < chains.size() && chains[count].level == chains[0].level; ++count) {
            level_ns += chains[count].cost_ns;
        }
        const bool wide = level_ns >= 2 * grain_ns;
        if (wide || open_ns + level_ns > tuning::longest_bundle_ns) {
            close();
        }
        for (const Chain& chain : chains.first(count)) {
            if (wide && (open_ns >= grain_ns || chain.cost_ns >= grain_ns)) {
                close();
            }
            place += chain.size;
            open_ns += chain.cost_ns;
        }
        if (wide) {
            close();
        }
        chains = chains.subspan(count);
    }
    close();
    return ends;
}

std::vector<std::size_t> cut_push_order(std::span<const float> costs_ns) {
    std::vector<std::size_t> ends;
    double open_ns = 0;
    for (std::size_t node = 0; node < costs_ns.size(); ++node) {
        if (node != 0 && open_ns + costs_ns[node] > tuning::longest_bundle_ns) {
            ends.push_back(node);
            open_ns = 0;
        }
        open_ns += costs_ns[node];
    }
    ends.push_back(costs_ns.size());
    return ends;
}

// The longer of the critical path and each worker's share.
double estimate_ns(const Dag& dag, std::span<const float> costs_ns, const Cuts& cuts, int workers) {
    std::vector<Node> bundle_of(dag.size());
    std::vector<double> end_ns(cuts.ends.size());
    double work_ns = 0;
    for (Node bundle = 0; bundle < cuts.ends.size(); ++bundle) {
        double start_ns = 0;
        double cost_ns = tuning::bundle_cost_ns;
        for (const Node node : cuts.bundle(bundle)) {
            bundle_of[node] = bundle;
            cost_ns += costs_ns[node];
            for (const Node from : dag.predecessors(node)) {
                if (bundle_of[from] != bundle) {
                    start_ns = std::max(start_ns, end_ns[bundle_of[from]] + tuning::hand_over_ns);
                    cost_ns += tuning::crossing_ns;
                }
            }
        }
        end_ns[bundle] = start_ns + cost_ns;
        work_ns += cost_ns;
    }
    return std::max(std::ranges::max(end_ns), work_ns / workers + tuning::hand_over_ns);
}

Fusion assemble(const Dag& dag, std::span<const float> costs_ns, const Cuts& cuts, bool one_by_one) {
    Fusion fusion;
    std::vector<Node> bundle_of(dag.size());
    Lists<Node> edges;
    std::vector<Node> direct;
    std::vector<double> cost_ns(cuts.ends.size());
    for (Node bundle = 0; bundle < cuts.ends.size(); ++bundle) {
        direct.assign(one_by_one && bundle != 0 ? 1 : 0, bundle - 1);
        for (const Node node : cuts.bundle(bundle)) {
            bundle_of[node] = bundle;
            cost_ns[bundle] += costs_ns[node];
            for (const Node from : one_by_one ? std::span<const Node>{} : dag.predecessors(node)) {
                if (bundle_of[from] != bundle && (direct.empty() || direct.back() != bundle_of[from])) {
                    direct.push_back(bundle_of[from]);
                }
            }
        }
        fusion.bundles.add(cuts.bundle(bundle));
        edges.add(direct);
    }
    fusion.order = Dag{edges};
    fusion.path_ns = cost_ns;
    for (std::size_t bundle = cost_ns.size(); bundle-- > 0;) {
        for (const Node from : fusion.order.predecessors(bundle)) {
            fusion.path_ns[from] = std::max(fusion.path_ns[from], cost_ns[from] + fusion.path_ns[bundle]);
        }
    }
    return fusion;
}

}  // namespace

Fusion fuse(const Dag& operations, std::span<const float> costs_ns, int workers, bool has_priorities) {
    std::vector<Node> push_order(operations.size());
    std::iota(push_order.begin(), push_order.end(), 0);
    Cuts best{&push_order, cut_push_order(costs_ns)};
    double best_ns = std::accumulate(costs_ns.begin(), costs_ns.end(), tuning::bundle_cost_ns);

    std::vector<Node> by_level;
    if (has_priorities && best_ns > tuning::tiny_operation_ns * static_cast<double>(costs_ns.size())) {
        best_ns = std::numeric_limits<double>::infinity();  // Push order would ignore them.
    }
    if (workers > 1 || has_priorities) {
        const std::vector<Chain> chains = find_chains(operations, costs_ns, by_level);
        for (const double grain_ns : tuning::bundle_grains_ns) {
            if (has_priorities && grain_ns > tuning::tiny_operation_ns) {
                break;
            }
            Cuts cuts{&by_level, cut_levels(chains, grain_ns)};
            if (const double time_ns = estimate_ns(operations, costs_ns, cuts, workers);
                time_ns < (grain_ns == 0 ? 1 : 1 - tuning::least_fusing_gain) * best_ns) {
                best_ns = time_ns;
                best = std::move(cuts);
            }
        }
    }
    return assemble(operations, costs_ns, best, best.order == &push_order);
}

}  // namespace rwflow::detail
