// `rwflow topo`: shows the machine, and where workers go and why.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <set>
#include <stdexcept>

#include "engine/base/settings.hpp"
#include "engine/base/text.hpp"
#include "engine/topology/placement.hpp"
#include "tools/cli/command.hpp"
#include "tools/commands/topo/drawing.hpp"
#include "tools/commands/topo/input.hpp"

namespace rwflow::cli {
namespace {

using detail::CpuCore;
using detail::Machine;
using detail::Placement;

// In the order of the enumerators.
constexpr std::array<std::string_view, 4> pinning_names{"automatic", "core", "l3", "none"};

std::string_view name_of(Pinning pinning) { return pinning_names.at(static_cast<std::size_t>(pinning)); }

std::string explain_grant(const Machine& machine) {
    std::string text = "CPUs " + ranges(machine.granted_cpus);
    if (machine.granted_cpus.size() < all_cpus(machine.topology).size()) {
        text += " (those in parentheses are outside the affinity mask)";
    }
    if (machine.quota_cpus) {
        text += fmt::format(", with a cgroup quota of {:g} CPUs", *machine.quota_cpus);
    }
    return text;
}

// `source` is the option or variable that set the count, if any did.
std::string explain_count(const Machine& machine, std::size_t workers, const std::string& source) {
    const std::string count = std::to_string(workers);
    if (!source.empty()) {
        const bool crowded = workers > static_cast<std::size_t>(default_workers(machine));
        return count + ", from " + source + (crowded ? "; that is more than is granted, so they will take turns" : "");
    }
    if (workers == machine.granted_cpus.size()) {
        return count + ", one for each granted CPU";
    }
    return count + (machine.quota_cpus ? ", the quota rounded up" : ", the most that an engine can have");
}

std::string explain_homes(const Machine& machine, const Placement& placement) {
    std::set<int> homes;
    for (const detail::WorkerPlace& place : placement.workers) {
        homes.insert(place.core);
    }
    const std::vector<CpuCore>& cores = machine.topology.cores;
    const bool hybrid = std::any_of(cores.begin(), cores.end(), [](const CpuCore& core) { return core.slowness > 0; });
    std::string text = hybrid ? "one worker on each performance core (P), then on each efficiency core (E)"
                              : "one worker on each core, in order";
    if (homes.size() < std::min(placement.workers.size(), machine.granted_cpus.size())) {
        text += ", then on SMT siblings";
    }
    if (placement.workers.size() > machine.granted_cpus.size()) {
        text += ", then round again";
    }
    return text;
}

std::string explain_pinning(const Placement& placement) {
    std::string text{name_of(placement.pinning)};
    if (placement.pinning == Pinning::core) {
        text += ": each worker is bound to its core, and so is a thread that a body starts";
    } else if (placement.pinning == Pinning::l3) {
        text += ": each worker is bound to the cores that share its L3 cache";
    } else {
        text += ": each worker may run on every granted CPU";
    }
    if (placement.pinning == Pinning::automatic) {
        text += ", so that another process cannot crowd it;\n         ";
        text += placement.starts_at_home ? "it starts at its home, and " : "it ";
        text += "moves to a free home if it meets another worker";
    }
    return text;
}

Json to_json(const Machine& machine, const Placement& placement) {
    Json workers = Json::array();
    for (const detail::WorkerPlace& place : placement.workers) {
        workers.push_back({{"core", place.core},
                           {"l3", place.l3},
                           {"numa", place.numa},
                           {"package", place.package},
                           {"cpus", place.cpus}});
    }
    const detail::Topology& topology = machine.topology;
    return {{"cpu_model", topology.cpu_model.empty() ? Json() : Json(topology.cpu_model)},
            {"packages", topology.packages},
            {"numa_nodes", topology.numa_nodes},
            {"l3_caches", topology.l3_bytes.size()},
            {"cores", topology.cores.size()},
            {"hardware_threads", all_cpus(topology).size()},
            {"granted_cpus", machine.granted_cpus},
            {"quota_cpus", machine.quota_cpus ? Json(*machine.quota_cpus) : Json()},
            {"pinning", name_of(placement.pinning)},
            {"warning", placement.warning.empty() ? Json() : Json(placement.warning)},
            {"workers", std::move(workers)}};
}

class Topo final : public Command {
    void declare(CLI::App& app) override {
        app.add_option("--topology", topology_,
                       "Show another machine: a file written by lstopo, or an hwloc synthetic string")
            ->type_name("XML_OR_SYNTHETIC");
        add_workers_option(app, workers_);
        app.add_option("--pinning", pinning_, "automatic (the default), core, l3 or none")
            ->type_name("MODE")
            ->check(
                CLI::IsMember(std::vector<std::string>(pinning_names.begin(), pinning_names.end())).description(""));
    }

    Result run() override {
        const auto pinning = static_cast<Pinning>(std::ranges::find(pinning_names, pinning_) - pinning_names.begin());
        const int workers = detail::resolve_options(Options{.workers = workers_}).workers;
        const Machine machine =
            topology_ ? detail::whole_machine(read_described_topology(*topology_)) : detail::this_machine();
        const Placement placement = place_workers(machine, workers, pinning);
        if (!placement.warning.empty()) {
            std::cerr << "rwflow: warning: " << placement.warning << '\n';
        }

        const char* source = workers_ > 0 ? "--workers" : (workers > 0 ? "RWFLOW_WORKERS" : "");
        std::string text = draw_machine(machine, placement);
        text += "\nGranted  " + explain_grant(machine);
        text += "\nWorkers  " + explain_count(machine, placement.workers.size(), source);
        text += "\nHomes    " + explain_homes(machine, placement);
        text += "\nPinning  " + explain_pinning(placement) + '\n';
        return {.text = std::move(text), .json = to_json(machine, placement)};
    }

    std::optional<std::string> topology_;
    std::string pinning_ = "automatic";
    int workers_ = 0;
};

const Registration topo_command{"topo", "Show the machine, and where workers go and why",
                                "rwflow topo\n"
                                "rwflow topo --topology machine.xml --workers 8 --pinning l3\n"
                                "rwflow topo --topology \"pack:2 [numa] l3:1 core:8 pu:2\" --json",
                                make<Topo>};

}  // namespace
}  // namespace rwflow::cli
