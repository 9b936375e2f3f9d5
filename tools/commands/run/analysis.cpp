#include "tools/commands/run/analysis.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>
#include <utility>

namespace rwflow::workloads {
namespace {

template <class Element>
using LowestFirst = std::priority_queue<Element, std::vector<Element>, std::greater<>>;

}  // namespace

Analysis analyse(const Graph& graph, const std::vector<double>& seconds) {
    Analysis analysis;
    std::vector<double> to_end(graph.size());
    for (std::size_t op = graph.size(); op-- > 0;) {
        to_end[op] += seconds[op];  // Until now it held the longest of its successors.
        for (const Index before : graph[op]) {
            to_end[before] = std::max(to_end[before], to_end[op]);
        }
        analysis.edges += graph[op].size();
        analysis.work_seconds += seconds[op];
        analysis.critical_path_seconds = std::max(analysis.critical_path_seconds, to_end[op]);
    }
    // An operation that takes no time ties with its successor, and must stay ahead of it.
    analysis.ranking.resize(graph.size());
    std::iota(analysis.ranking.begin(), analysis.ranking.end(), Index{0});
    std::sort(analysis.ranking.begin(), analysis.ranking.end(),
              [&](Index a, Index b) { return to_end[a] != to_end[b] ? to_end[a] > to_end[b] : a < b; });
    return analysis;
}

double lower_bound_seconds(const Analysis& analysis, int workers) {
    return std::max(analysis.work_seconds / workers, analysis.critical_path_seconds);
}

double simulate_seconds(const Graph& graph, const std::vector<double>& seconds, const std::vector<Index>& ranking,
                        int workers) {
    const Graph successors = reversed(graph);
    std::vector<Index> rank_of(graph.size());
    std::vector<std::size_t> unmet(graph.size());
    LowestFirst<Index> ready_ranks;
    for (Index rank = 0; rank < ranking.size(); ++rank) {
        const Index op = ranking[rank];
        rank_of[op] = rank;
        unmet[op] = graph[op].size();
        if (unmet[op] == 0) {
            ready_ranks.push(rank);
        }
    }

    double now = 0;
    LowestFirst<std::pair<double, Index>> running;  // By the time at which each ends.
    while (!ready_ranks.empty() || !running.empty()) {
        for (; !ready_ranks.empty() && running.size() < static_cast<std::size_t>(workers); ready_ranks.pop()) {
            const Index op = ranking[ready_ranks.top()];
            running.emplace(now + seconds[op], op);
        }
        now = running.top().first;
        for (; !running.empty() && running.top().first == now; running.pop()) {
            for (const Index successor : successors[running.top().second]) {
                if (--unmet[successor] == 0) {
                    ready_ranks.push(rank_of[successor]);
                }
            }
        }
    }
    return now;
}

}  // namespace rwflow::workloads
