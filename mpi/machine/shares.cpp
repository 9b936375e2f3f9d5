#include "mpi/machine/shares.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace rwflow::detail::net {

std::vector<int> share_of(int count, int place, int takers) {
    const int first = place * count / takers;
    std::vector<int> share(count == 0 ? 0 : std::max((place + 1) * count / takers - first, 1));
    std::iota(share.begin(), share.end(), first);
    return share;
}

std::vector<int> share_of_cpus(const Topology& topology, const std::vector<std::vector<int>>& grants, int place) {
    using Cpus = std::vector<int>;
    // By the ranks that may use them and then by kind, so that each rank gets some of the fast cores.
    std::map<std::vector<int>, std::map<int, std::vector<Cpus>>> contested;
    for (const CpuCore& core : topology.cores) {
        std::map<std::vector<int>, Cpus> parts;
        for (const int cpu : core.cpus) {
            std::vector<int> takers;
            for (int rank = 0; rank < std::ssize(grants); ++rank) {
                if (std::ranges::binary_search(grants[rank], cpu)) {
                    takers.push_back(rank);
                }
            }
            parts[takers].push_back(cpu);
        }
        for (const auto& [takers, cpus] : parts) {
            contested[takers][core.slowness].push_back(cpus);
        }
    }

    Cpus share;
    for (const auto& [takers, kinds] : contested) {
        const auto own = std::ranges::find(takers, place);
        const auto deal = [&, count = std::ssize(takers), seat = own - takers.begin()](const std::vector<Cpus>& units) {
            for (const int unit : share_of(std::ssize(units), seat, count)) {
                share.insert(share.end(), units[unit].begin(), units[unit].end());
            }
        };
        if (own == takers.end()) {
            continue;
        }
        std::vector<Cpus> cores;
        std::vector<Cpus> threads;
        bool each_kind_suffices = true;
        for (const auto& [slowness, of_kind] : kinds) {
            each_kind_suffices &= of_kind.size() >= takers.size();
            for (const Cpus& core : of_kind) {
                cores.push_back(core);
                std::ranges::transform(core, std::back_inserter(threads), [](int cpu) { return Cpus{cpu}; });
            }
        }
        if (each_kind_suffices) {
            std::ranges::for_each(kinds, [&](const auto& kind) { deal(kind.second); });
        } else {
            deal(cores.size() >= takers.size() ? cores : threads);
        }
    }
    std::ranges::sort(share);
    return share.empty() ? grants[place] : share;
}

}  // namespace rwflow::detail::net
