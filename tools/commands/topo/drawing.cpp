#include "tools/commands/topo/drawing.hpp"
#include "engine/base/units.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>

namespace rwflow::cli {
namespace {

using detail::CpuCore;
using detail::Machine;
using detail::Placement;

constexpr std::size_t grid_columns = 72;  // With the tree and the labels, a line stays within 100.
constexpr std::size_t most_workers_listed = 4;
constexpr std::array<const char*, 3> row_labels{"core    ", "CPUs    ", "workers "};

using Box = std::array<std::string, row_labels.size()>;

std::string repeated(const std::string& piece, std::size_t times) {
    std::string text;
    while (times-- > 0) {
        text += piece;
    }
    return text;
}

std::string workers_text(const std::vector<int>& workers) {
    if (workers.size() <= most_workers_listed) {
        return workers.empty() ? "-" : ranges(workers);
    }
    return ranges({workers[0], workers[1]}) + " +" + std::to_string(workers.size() - 2);
}

class Drawing {
public:
    Drawing(const Machine& machine, const Placement& placement)
        : machine_{machine}, placement_{placement}, workers_of_(machine.topology.cores.size()) {
        int worker = 0;
        for (const detail::WorkerPlace& place : placement.workers) {
            workers_of_[static_cast<std::size_t>(place.core)].push_back(worker++);
        }
        std::vector<std::size_t> cores;
        for (const CpuCore& core : machine.topology.cores) {
            slowest_ = std::max(slowest_, core.slowness);
            cores.push_back(cores.size());
        }
        for (const std::size_t core : cores) {
            boxes_.push_back(box_of(core));
            for (const std::string& cell : boxes_.back()) {
                box_columns_ = std::max(box_columns_, cell.size());
            }
        }
        draw_level(0, cores, "");
    }

    [[nodiscard]] const std::string& text() const noexcept { return text_; }

private:
    static constexpr std::array levels{&CpuCore::package, &CpuCore::numa, &CpuCore::l3};

    [[nodiscard]] Box box_of(std::size_t index) const {
        const CpuCore& core = machine_.topology.cores[index];
        const std::vector<int>& granted = machine_.granted_cpus;
        std::vector<int> ours;
        std::vector<int> others;
        for (const int cpu : std::set<int>{core.cpus.begin(), core.cpus.end()}) {
            (std::binary_search(granted.begin(), granted.end(), cpu) ? ours : others).push_back(cpu);
        }
        std::string kind;
        if (slowest_ > 0) {
            kind = core.slowness == 0 ? " P" : " E" + (slowest_ > 1 ? std::to_string(core.slowness) : "");
        }
        return {std::to_string(index) + kind, ranges(ours) + (others.empty() ? "" : '(' + ranges(others) + ')'),
                workers_text(workers_of_[index])};
    }

    [[nodiscard]] std::string heading(std::size_t level, int index) const {
        constexpr std::array<const char*, levels.size()> names{"package", "NUMA node", "L3 cache"};
        if (index < 0) {
            return std::string{"no "} + names.at(level);
        }
        std::string text = names.at(level) + (' ' + std::to_string(index));
        if (levels.at(level) == &CpuCore::l3) {
            text += " (" + detail::size_text(machine_.topology.l3_bytes[static_cast<std::size_t>(index)]) + ')';
        }
        return text;
    }

    // What the workers of one L3 domain are bound to, where the boxes and the closing notes do not tell.
    [[nodiscard]] std::string binding(const std::vector<std::size_t>& cores) const {
        for (const std::size_t core : cores) {
            if (placement_.pinning == Pinning::l3 && !workers_of_[core].empty()) {
                const auto worker = static_cast<std::size_t>(workers_of_[core].front());
                return ", workers bound to CPUs " + ranges(placement_.workers[worker].cpus);
            }
        }
        return {};
    }

    void draw_level(std::size_t level, const std::vector<std::size_t>& cores, const std::string& indent) {
        if (level == levels.size()) {
            draw_grid(cores, indent);
            return;
        }
        std::map<int, std::vector<std::size_t>> groups;
        for (const std::size_t core : cores) {
            groups[machine_.topology.cores[core].*levels.at(level)].push_back(core);
        }
        if (groups.size() == 1 && groups.begin()->first < 0) {
            draw_level(level + 1, cores, indent);
            return;
        }
        for (const auto& [index, members] : groups) {
            const bool last = index == groups.rbegin()->first;
            text_ += indent + (last ? "└─ " : "├─ ") + heading(level, index);
            text_ += (level + 1 == levels.size() ? binding(members) : "") + '\n';
            draw_level(level + 1, members, indent + (last ? "   " : "│  "));
        }
    }

    void draw_grid(std::span<const std::size_t> cores, const std::string& indent) {
        const std::size_t fit = std::max<std::size_t>(1, grid_columns / (box_columns_ + 3));
        const std::size_t rows = (cores.size() + fit - 1) / fit;
        const std::size_t per_row = (cores.size() + rows - 1) / rows;
        for (std::size_t first = 0; first < cores.size(); first += per_row) {
            draw_boxes(cores.subspan(first, std::min(per_row, cores.size() - first)), indent);
        }
    }

    void draw_boxes(std::span<const std::size_t> cores, const std::string& indent) {
        const std::string margin = indent + "        ";
        const std::string edge = repeated("─", box_columns_ + 2);
        text_ += margin + "┌" + repeated(edge + "┬", cores.size() - 1) + edge + "┐\n";
        for (std::size_t row = 0; row < row_labels.size(); ++row) {
            text_ += indent + row_labels.at(row);
            for (const std::size_t core : cores) {
                const std::string& cell = boxes_[core].at(row);
                text_ += "│ " + cell + std::string(box_columns_ + 1 - cell.size(), ' ');
            }
            text_ += "│\n";
        }
        text_ += margin + "└" + repeated(edge + "┴", cores.size() - 1) + edge + "┘\n";
    }

    const Machine& machine_;
    const Placement& placement_;
    std::vector<std::vector<int>> workers_of_;  // By core, as is `boxes_`.
    std::vector<Box> boxes_;
    std::size_t box_columns_ = 3;
    int slowest_ = 0;
    std::string text_;
};

}  // namespace

std::string draw_machine(const Machine& machine, const Placement& placement) {
    const detail::Topology& topology = machine.topology;
    std::string model = topology.cpu_model;
    std::erase_if(model, [](char letter) { return letter < ' ' || letter > '~'; });  // It may come from a file.
    return (model.empty() ? "" : model + '\n') + counted(static_cast<std::size_t>(topology.packages), "package") +
           ", " + counted(static_cast<std::size_t>(topology.numa_nodes), "NUMA node") + ", " +
           counted(topology.l3_bytes.size(), "L3 cache") + ", " + counted(topology.cores.size(), "core") + ", " +
           counted(all_cpus(topology).size(), "hardware thread") + '\n' + Drawing{machine, placement}.text();
}

}  // namespace rwflow::cli
