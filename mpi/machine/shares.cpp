#include "mpi/machine/shares.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>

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

// CUDA numbers from 0 the GPUs whose files the process may open, and Slurm's cgroups or a container give each rank
// other ones. `access` obeys the cgroup, and unlike `open` wakes no GPU.
std::vector<int> view_of_gpus(const std::string& devices) {
    std::set<std::string> files;
    std::error_code unreadable;
    for (const auto& entry : std::filesystem::directory_iterator{devices, unreadable}) {
        const std::string name = entry.path().filename();
        if (name.starts_with("nvidia") && name.find_first_of("0123456789") == 6 &&
            access(entry.path().c_str(), R_OK | W_OK) == 0) {
            files.insert(name);
        }
    }
    const char* const chosen = std::getenv("CUDA_VISIBLE_DEVICES");
    std::string text = chosen != nullptr ? chosen : "all";
    for (const std::string& file : files) {
        text.append(" ").append(file);
    }
    return {text.begin(), text.end()};
}

}  // namespace rwflow::detail::net
