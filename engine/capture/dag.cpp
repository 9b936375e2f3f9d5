#include "engine/capture/dag.hpp"

#include <algorithm>
#include <array>

namespace rwflow::detail {

// Each of the latest nodes has a bit for each of its latest ancestors. Word 0 is for the 64 nodes that it is among,
// word 1 for the 64 before, and so on. An edge is redundant if a later predecessor has its source as an ancestor.
Dag::Dag(const Lists<Node>& edges) {
    constexpr std::size_t words = reach / 64 + 1;
    using Ancestors = std::array<std::uint64_t, words>;
    std::vector<Ancestors> recent(std::min(edges.size(), 64 * words));
    std::vector<Node> direct;
    for (std::size_t node = 0; node < edges.size(); ++node) {
        direct.assign(edges[node].begin(), edges[node].end());
        std::ranges::sort(direct, std::greater{});
        direct.erase(std::unique(direct.begin(), direct.end()), direct.end());
        Ancestors own{};
        std::size_t kept = 0;
        for (const Node from : direct) {
            if (const std::size_t word = node / 64 - from / 64; word < words) {
                const std::uint64_t bit = std::uint64_t{1} << from % 64;
                if ((own[word] & bit) != 0) {
                    continue;
                }
                own[word] |= bit;
                const Ancestors& inherited = recent[from % recent.size()];
                for (std::size_t index = word; index < words; ++index) {
                    own[index] |= inherited[index - word];
                }
            }
            direct[kept++] = from;
        }
        recent[node % recent.size()] = own;
        redundant_edges_ += direct.size() - kept;
        predecessors_.add(std::span{direct}.first(kept));
    }
}

Dag Dag::of(const Lists<Use>& uses) {
    Precedence<Node> precedence;
    Lists<Node> edges;
    std::vector<Node> direct;
    for (Node node = 0; node < uses.size(); ++node) {
        direct.clear();
        for (const Use use : uses[node]) {
            const Region bytes = use.bytes();
            const bool whole = use.part() == nullptr && use.variable().address == nullptr;
            precedence.add(node, use.space(), whole ? nullptr : &bytes, use.mode(), [&](std::span<const Node> earlier) {
                std::ranges::copy_if(earlier, std::back_inserter(direct), [&](Node each) { return each != node; });
            });
        }
        edges.add(direct);
    }
    return Dag{edges};
}

}  // namespace rwflow::detail
