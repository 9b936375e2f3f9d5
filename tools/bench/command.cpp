// `rwflow bench`. docs/internals/benchmarks.md gives the method.
#include "tools/cli/command.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <rwflow/engine.hpp>
#include <span>

#include "engine/base/text.hpp"
#include "tools/bench/allocators/measure.hpp"
#include "tools/bench/comparison_report.hpp"
#include "tools/bench/factor/measure.hpp"
#include "tools/bench/gpu_report.hpp"
#include "tools/bench/machine.hpp"
#include "tools/bench/memory.hpp"
#include "tools/bench/scaling/measure.hpp"
#include "tools/bench/traffic/measure.hpp"
#include "tools/cli/process.hpp"

namespace rwflow::bench {
namespace {

using Names = std::vector<std::string_view>;

Names graph_patterns() { return {"chain", "wide", "fanout", "stencil", "random", "cholesky"}; }

Names part_names() {
    Names names = graph_patterns();
    names.insert(names.end(), {"eager", "roundtrip", "wakeup", "metg", "captured", "factor"});
    names.insert(names.end(), scaling_parts.begin(), scaling_parts.end());
    names.insert(names.end(), {"memory", "traffic", "out-of-core", "sizes", "replay", "gpu"});
    return names;
}

Names tile_names() { return {"16", "32", "64", "128", "256"}; }

/// The peers, and "none".
Names peer_names() {
    Names names;
    for (const RuntimeTraits& peer : peer_traits) {
        names.push_back(peer.name);
    }
    for (const RuntimeTraits& peer : allocator_peers) {
        names.push_back(peer.name);
    }
    names.emplace_back("none");
    return names;
}

bool has(const Names& names, std::string_view name) {
    return std::find(names.begin(), names.end(), name) != names.end();
}

/// An option that takes some of the `known` names, with commas between them.
void add_list(CLI::App& app, const char* option, std::vector<std::string>& chosen, const char* help,
              const Names& known) {
    app.add_option(option, chosen, fmt::format("{}: {}", help, fmt::join(known, ", ")))
        ->type_name("A,B")
        ->option_text("A,B")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::IsMember(std::vector<std::string>(known.begin(), known.end())).description(""));
}

/// Those of `known` that are `chosen`; all of them if none is.
Names choose(const std::vector<std::string>& chosen, Names known) {
    std::erase_if(known,
                  [&](std::string_view name) { return !chosen.empty() && std::ranges::count(chosen, name) == 0; });
    return known;
}

std::vector<RuntimeTraits> among(std::span<const RuntimeTraits> all, const Names& names) {
    std::vector<RuntimeTraits> peers{all.begin(), all.end()};
    std::erase_if(peers, [&](const RuntimeTraits& peer) { return !has(names, peer.name); });
    return peers;
}

class Bench final : public cli::Command {
public:
    void declare(CLI::App& app) override {
        const auto by_default = [](int value) { return " (default: " + std::to_string(value) + ')'; };
        add_list(app, "--parts", parts_, "What to measure (default: all)", part_names());
        add_list(app, "--peers", peers_, "What to compare with (default: all at hand)", peer_names());
        app.add_option("--rounds", settings_.rounds, "Samples for each median" + by_default(settings_.rounds))
            ->type_name("N")
            ->transform(cli::within(1, 1000));
        app.add_option("--ops", settings_.ops, "Operations in each pattern" + by_default(settings_.ops))
            ->type_name("N")
            ->transform(cli::within(100, 10'000'000));
        add_list(app, "--tiles", tiles_, "The tile sizes of the part factor (default: all)", tile_names());
        app.add_option("--matrix", matrix_size_,
                       "The order of its matrix, and a third of that of out-of-core" + by_default(matrix_size_))
            ->type_name("N")
            ->transform(cli::within(16, 16'384));
        app.add_option("--timeout", timeout_seconds_, "When to give up on one sample" + by_default(timeout_seconds_))
            ->type_name("SECONDS")
            ->transform(cli::within(1, 86'400));
        app.add_option("--lifetimes", lifetimes_, "What to replay: CSV files, PyTorch traces, or folders of them")
            ->type_name("A,B");
        app.add_option("--size-scale", size_scale_, "Multiplies the sizes in CSV files" + by_default(size_scale_))
            ->type_name("N")
            ->transform(cli::within(1, 1 << 30));
        app.add_option("--passes", passes_, "Replays in each process" + by_default(passes_))
            ->type_name("N")
            ->transform(cli::within(1, 1000));
        app.add_option("--pytorch", pytorch_, "A PyTorch trace for the part traffic")->type_name("FILE");
        cli::add_workers_option(app, settings_.workers);
    }

    cli::Result run() override {
        Names patterns = choose(parts_, part_names());
        const bool with_memory = std::erase(patterns, "memory") > 0;
        const bool with_gpu = std::erase(patterns, "gpu") > 0;
        const bool with_factor = std::erase(patterns, "factor") > 0;
        const bool with_traffic = std::erase(patterns, "traffic") > 0;
        const bool with_out_of_core = std::erase(patterns, "out-of-core") > 0;
        if (pytorch_ && !with_traffic) {
            throw std::invalid_argument{"--pytorch is for the part traffic. Add that to --parts."};
        }
        const auto trace = pytorch_ ? std::optional{scaled_trace(*pytorch_)} : std::nullopt;
        const Names tiles = choose(tiles_, tile_names());
        Names scaling{scaling_parts.begin(), scaling_parts.end()};
        std::erase_if(scaling, [&](std::string_view part) { return std::erase(patterns, part) == 0; });
        const Names chosen_peers = choose(peers_, peer_names());
        const AllocatorPlan allocator_plan{.sizes = std::erase(patterns, "sizes") > 0,
                                           .recordings = recordings(std::erase(patterns, "replay") > 0),
                                           .rounds = settings_.rounds,
                                           .passes = passes_};

        unsetenv("RWFLOW_SCHEDULE");  // The figures are those of the threaded executor.
        settings_.workers = Engine{Options{.workers = settings_.workers}}.workers();

        cli::Result result;
        report_machine(settings_.workers, result);
        const cli::ScratchFolder scratch{"bench"};
        const auto assemble = [&](std::span<const RuntimeTraits> peers, const std::string& prefix,
                                  bool with_buffers = false) {
            return assemble_field(among(peers, chosen_peers), scratch.path(), timeout_seconds_, prefix, with_buffers);
        };
        if (!patterns.empty()) {
            const Field field = assemble(peer_traits, "", /*with_buffers=*/true);
            std::vector<Row> rows = plan_patterns(patterns, field);
            take_samples(rows, settings_.rounds);
            report_comparison(field, rows, settings_, result);
        }
        if (with_factor) {
            measure_factor(assemble(peer_traits, "factor-"), tiles, matrix_size_, settings_, result);
        }
        if (!scaling.empty()) {
            measure_scaling(scaling, settings_, timeout_seconds_, result);
        }
        if (with_memory) {
            measure_memory(settings_.workers, timeout_seconds_, result);
        }
        if (with_traffic) {
            measure_traffic(trace, settings_, timeout_seconds_, scratch.path(), result);
        }
        if (with_out_of_core) {
            measure_out_of_core(3 * matrix_size_, settings_, timeout_seconds_, scratch.path(), result);
        }
        if (allocator_plan.sizes || !allocator_plan.recordings.empty()) {
            measure_allocators(assemble(allocator_peers, "alloc-"), allocator_plan, scratch.path(), result);
        }
        if (with_gpu) {
            measure_gpu(settings_, timeout_seconds_, result);
        }
        return result;
    }

private:
    [[nodiscard]] std::vector<Row> plan_patterns(const Names& parts, const Field& field) const {
        std::vector<Row> rows;
        for (const std::string_view part : parts) {
            for (const std::string_view pattern : part == "captured" ? graph_patterns() : Names{part}) {
                // METG is defined on all cores.
                rows.push_back(plan_row((part == "captured" ? "captured-" : "") + std::string{pattern}, settings_.ops,
                                        field.contenders, settings_.workers, part != "metg"));
            }
        }
        return rows;
    }

    [[nodiscard]] std::vector<Recording> recordings(bool chosen) const {
        if (chosen && !parts_.empty() && !lifetimes_) {
            throw std::invalid_argument{"the part replay has nothing to replay. Name files with --lifetimes."};
        }
        if (!chosen && lifetimes_) {
            throw std::invalid_argument{"--lifetimes is for the part replay. Add that to --parts."};
        }
        return lifetimes_ ? read_recordings(*lifetimes_, size_scale_) : std::vector<Recording>{};
    }

    std::optional<std::string> lifetimes_;
    std::optional<std::string> pytorch_;
    int size_scale_ = 1;
    int passes_ = 1;
    std::vector<std::string> parts_;
    std::vector<std::string> peers_;
    std::vector<std::string> tiles_;
    int matrix_size_ = 2048;
    ComparisonSettings settings_;
    int timeout_seconds_ = 30;
};

const cli::Registration bench_command{"bench", "Measure operations and allocations, side by side with other libraries",
                                      "rwflow bench\n"
                                      "rwflow bench --parts chain,metg --peers libgomp,tbb --rounds 3 --json\n"
                                      "rwflow bench --parts factor,crowding,growth --tiles 32,256\n"
                                      "rwflow bench --parts traffic,out-of-core --pytorch resnet_et.json.gz\n"
                                      "rwflow bench --parts sizes,replay --lifetimes model.csv,trace.json.gz",
                                      cli::make<Bench>};

}  // namespace
}  // namespace rwflow::bench
