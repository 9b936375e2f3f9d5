// `rwflow bench`. docs/internals/benchmarks.md gives the method.
#include "tools/cli/command.hpp"

#include <algorithm>
#include <cstdlib>
#include <rwflow/engine.hpp>
#include <span>
#include <sstream>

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

std::string join(const Names& names) {
    std::string text;
    for (const std::string_view name : names) {
        text.append(text.empty() ? "" : ", ").append(name);
    }
    return text;
}

bool has(const Names& names, std::string_view name) {
    return std::find(names.begin(), names.end(), name) != names.end();
}

/// Those of `known` that the comma-separated `list` names; all of them if there is no list.
Names choose(const std::string& option, const std::optional<std::string>& list, Names known) {
    if (!list) {
        return known;
    }
    std::vector<std::string> words;
    std::istringstream stream{*list + ','};
    for (std::string word; std::getline(stream, word, ',');) {
        if (!has(known, word)) {
            throw std::invalid_argument{option + " names " + detail::quote(word) + ". Choose from " + join(known) +
                                        ", with commas between them."};
        }
        words.push_back(word);
    }
    std::erase_if(known, [&](std::string_view name) { return std::count(words.begin(), words.end(), name) == 0; });
    return known;
}

std::vector<RuntimeTraits> among(std::span<const RuntimeTraits> all, const Names& names) {
    std::vector<RuntimeTraits> peers{all.begin(), all.end()};
    std::erase_if(peers, [&](const RuntimeTraits& peer) { return !has(names, peer.name); });
    return peers;
}

class Bench final : public cli::Command {
public:
    void declare(cli::Arguments& arguments) override {
        const auto by_default = [](int value) { return " (default: " + std::to_string(value) + ')'; };
        arguments.text("--parts", "A,B", "What to measure (default: all): " + join(part_names()), parts_);
        arguments.text("--peers", "A,B", "What to compare with (default: all at hand): " + join(peer_names()), peers_);
        arguments.integer("--rounds", "N", "Samples for each median" + by_default(settings_.rounds), settings_.rounds,
                          1, 1000);
        arguments.integer("--ops", "N", "Operations in each pattern" + by_default(settings_.ops), settings_.ops, 100,
                          10'000'000);
        arguments.text("--tiles", "A,B", "The tile sizes of the part factor (default: all): " + join(tile_names()),
                       tiles_);
        arguments.integer("--matrix", "N",
                          "The order of its matrix, and a third of that of out-of-core" + by_default(matrix_size_),
                          matrix_size_, 16, 16'384);
        arguments.integer("--timeout", "SECONDS", "When to give up on one sample" + by_default(timeout_seconds_),
                          timeout_seconds_, 1, 86'400);
        arguments.text("--lifetimes", "A,B", "What to replay: CSV files, PyTorch traces, or folders of them",
                       lifetimes_);
        arguments.integer("--size-scale", "N", "Multiplies the sizes in CSV files" + by_default(size_scale_),
                          size_scale_, 1, 1 << 30);
        arguments.integer("--passes", "N", "Replays in each process" + by_default(passes_), passes_, 1, 1000);
        arguments.text("--pytorch", "FILE", "A PyTorch trace for the part traffic", pytorch_);
        arguments.workers(settings_.workers);
    }

    cli::Result run() override {
        Names patterns = choose("--parts", parts_, part_names());
        const bool with_memory = std::erase(patterns, "memory") > 0;
        const bool with_gpu = std::erase(patterns, "gpu") > 0;
        const bool with_factor = std::erase(patterns, "factor") > 0;
        const bool with_traffic = std::erase(patterns, "traffic") > 0;
        const bool with_out_of_core = std::erase(patterns, "out-of-core") > 0;
        if (pytorch_ && !with_traffic) {
            throw std::invalid_argument{"--pytorch is for the part traffic. Add that to --parts."};
        }
        const auto trace = pytorch_ ? std::optional{scaled_trace(*pytorch_)} : std::nullopt;
        const Names tiles = choose("--tiles", tiles_, tile_names());
        Names scaling{scaling_parts.begin(), scaling_parts.end()};
        std::erase_if(scaling, [&](std::string_view part) { return std::erase(patterns, part) == 0; });
        const Names chosen_peers = choose("--peers", peers_, peer_names());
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
        if (chosen && parts_ && !lifetimes_) {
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
    std::optional<std::string> parts_;
    std::optional<std::string> peers_;
    std::optional<std::string> tiles_;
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
