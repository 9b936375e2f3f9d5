#include "tools/bench/gpu_report.hpp"

#include <fmt/format.h>

#include <cmath>
#include <rwflow/gpu.hpp>

#include "engine/base/text.hpp"
#include "tools/bench/samples.hpp"
#include "tools/cli/result.hpp"

namespace rwflow::bench {
namespace {

using cli::Json;

constexpr double target_added_ns = 1000;
constexpr double target_overlap = 0.9;
constexpr int ops_per_launch = 10;
constexpr int chunk_bytes = 16 << 20;
/// The name that the tests' stand-in for CUDA gives its devices. It gets little work.
constexpr std::string_view stand_in_name = "rwflow stand-in";
constexpr int stand_in_launches = 100;
constexpr int stand_in_chunk_bytes = 64 << 10;

struct GpuCase {
    std::string name;
    std::string unit;
    int count;
    /// In the order of the driver's figures: rwflow, and then the one that it is held against.
    std::vector<std::string> contenders;
    Samples samples{};
};

/// Of the time between one stream and the bound, the part that a contender saves. Not a number if there is none.
double overlap_share(const GpuCase& overlap, std::size_t contender) {
    const double serial_ns = overlap.samples.median(2);
    const double possible_ns = serial_ns - overlap.samples.median(3);
    return possible_ns > 0 ? (serial_ns - overlap.samples.median(contender)) / possible_ns : std::nan("");
}

std::string percent(double share) { return std::isnan(share) ? "none" : fmt::format("{:.0f}", 100 * share) + '%'; }

Json report_case(const GpuCase& measured, bool real, std::string& text) {
    Json times = Json::object();
    text += fmt::format("  {}, in ns {}\n", measured.name, measured.unit);
    for (std::size_t index = 0; index < measured.contenders.size(); ++index) {
        text += fmt::format("    {:<16}{:>12.0f} ±{}\n", measured.contenders[index], measured.samples.median(index),
                            percent(measured.samples.spread(index)));
        times[measured.contenders[index]] = measured.samples.json("_ns", index);
    }
    Json json{{"count", measured.count}, {"times", std::move(times)}};
    const auto judge = [&](const std::string& figure, const std::string& target, bool met) {
        text += fmt::format("    {} (target: {}{})\n", figure, target, !real ? "" : met ? ", met" : ", MISSED");
        json["meets_target"] = real ? Json(met) : Json();
    };
    if (measured.name == "overlap") {
        const double share = overlap_share(measured, 0);
        json.update({{"share", share}, {"three_streams_share", overlap_share(measured, 1)}});
        judge(fmt::format("of the possible overlap, three streams reach {} and rwflow {}",
                          percent(overlap_share(measured, 1)), percent(share)),
              percent(target_overlap), share >= target_overlap);
    } else if (measured.name == "temporaries") {
        const double ratio = measured.samples.median(0) / measured.samples.median(1);
        json["ratio"] = ratio;
        text += fmt::format("    rwflow takes {:.2f} times as long\n", ratio);
    } else {
        const double added_ns = measured.samples.median(0) - measured.samples.median(1);
        json["added_ns"] = added_ns;
        judge(fmt::format("rwflow adds {:.0f} ns to each launch", added_ns),
              fmt::format("at most {:g}", target_added_ns), added_ns <= target_added_ns);
    }
    return json;
}

}  // namespace

void measure_gpu(const ComparisonSettings& settings, int timeout_seconds, cli::Result& result) {
    Json json{{"target_added_ns", target_added_ns}, {"target_overlap_share", target_overlap}};
    const GpuReport found = find_gpus();
    if (const std::string& problem = found.gpus.empty() ? found.problem : found.gpus[0].problem; !problem.empty()) {
        result.text += fmt::format(
            "\nGPU: skipped, since {}\n  Not measured: at most {:g} ns added to each launch, and {} of the possible "
            "overlap.\n",
            problem, target_added_ns, percent(target_overlap));
        json["skipped"] = problem;
        result.json["gpu"] = std::move(json);
        return;
    }

    const std::string& name = found.gpus[0].name;
    const bool real = name != stand_in_name;
    const int launches = real ? settings.ops / ops_per_launch : stand_in_launches;
    std::vector<GpuCase> cases{
        {"chain", "for each launch", launches, {"rwflow", "one_stream", "cuda_graph"}},
        {"independent", "for each launch", launches, {"rwflow", "one_stream", "cuda_graph"}},
        {"temporaries", "for each, with its two launches", launches, {"rwflow", "cudaMallocAsync"}},
        {"overlap",
         "for all chunks",
         real ? chunk_bytes : stand_in_chunk_bytes,
         {"rwflow", "three_streams", "one_stream", "bound"}},
    };
    const Driver driver = own_driver("gpu", timeout_seconds);
    std::vector<std::vector<Turn>> turns;
    turns.reserve(cases.size());
    for (GpuCase& measured : cases) {
        turns.push_back({[&](int round) {
            measured.samples.take(driver,
                                  {measured.name, std::to_string(measured.count), std::to_string(settings.workers),
                                   std::to_string(round)},
                                  {.least_figures = measured.contenders.size()});
        }});
    }
    run_rounds("measuring the GPU", settings.rounds, turns);

    result.text +=
        fmt::format("\nGPU: {} (cuda:0), median of {} rounds\n{}", detail::printable(name), settings.rounds,
                    real ? "" : "  This is the tests' stand-in: what follows is a smoke test, and no GPU result.\n");
    json.update({{"skipped", nullptr}, {"name", name}, {"stand_in", !real}, {"rounds", settings.rounds}});
    for (const GpuCase& measured : cases) {
        if (!measured.samples.failed()) {
            json[measured.name] = report_case(measured, real, result.text);
            continue;
        }
        result.text += fmt::format("  {} failed: the driver {}\n", measured.name, measured.samples.failure());
        json[measured.name] = nullptr;
        if (result.failure.empty()) {
            result.failure = fmt::format("the GPU case {}: the driver {}", measured.name, measured.samples.failure());
        }
    }
    result.json["gpu"] = std::move(json);
}

}  // namespace rwflow::bench
