#include "tools/bench/gpu_report.hpp"

#include <cmath>
#include <rwflow/gpu.hpp>

#include "engine/base/text.hpp"
#include "tools/bench/samples.hpp"
#include "tools/cli/concat.hpp"

namespace rwflow::bench {
namespace {

using cli::concat;
using cli::fixed;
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

std::string percent(double share) { return std::isnan(share) ? "none" : fixed(100 * share, 0) + '%'; }

Json::Object report_case(const GpuCase& measured, bool real, std::string& text) {
    Json::Object times;
    text += concat("  ", measured.name, ", in ns ", measured.unit, '\n');
    for (std::size_t index = 0; index < measured.contenders.size(); ++index) {
        text += concat("    ", std::left, std::setw(16), measured.contenders[index], std::right, std::setw(12),
                       fixed(measured.samples.median(index), 0), " ±", percent(measured.samples.spread(index)), '\n');
        times.emplace_back(measured.contenders[index], measured.samples.json("_ns", index));
    }
    Json::Object json{{"count", measured.count}, {"times", std::move(times)}};
    const auto judge = [&](const std::string& figure, const std::string& target, bool met) {
        text += concat("    ", figure, " (target: ", target, !real ? "" : met ? ", met" : ", MISSED", ")\n");
        json.emplace_back("meets_target", real ? Json{met} : Json{});
    };
    if (measured.name == "overlap") {
        const double share = overlap_share(measured, 0);
        json.insert(json.end(), {{"share", share}, {"three_streams_share", overlap_share(measured, 1)}});
        judge(concat("of the possible overlap, three streams reach ", percent(overlap_share(measured, 1)),
                     " and rwflow ", percent(share)),
              percent(target_overlap), share >= target_overlap);
    } else if (measured.name == "temporaries") {
        const double ratio = measured.samples.median(0) / measured.samples.median(1);
        json.emplace_back("ratio", ratio);
        text += concat("    rwflow takes ", fixed(ratio, 2), " times as long\n");
    } else {
        const double added_ns = measured.samples.median(0) - measured.samples.median(1);
        json.emplace_back("added_ns", added_ns);
        judge(concat("rwflow adds ", fixed(added_ns, 0), " ns to each launch"), concat("at most ", target_added_ns),
              added_ns <= target_added_ns);
    }
    return json;
}

}  // namespace

void measure_gpu(const ComparisonSettings& settings, int timeout_seconds, cli::Result& result) {
    Json::Object json{{"target_added_ns", target_added_ns}, {"target_overlap_share", target_overlap}};
    const GpuReport found = find_gpus();
    if (const std::string& problem = found.gpus.empty() ? found.problem : found.gpus[0].problem; !problem.empty()) {
        result.text += concat("\nGPU: skipped, since ", problem, "\n  Not measured: at most ", target_added_ns,
                              " ns added to each launch, and ", percent(target_overlap), " of the possible overlap.\n");
        json.emplace_back("skipped", problem);
        result.json.emplace_back("gpu", std::move(json));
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
                                  {measured.name, concat(measured.count), concat(settings.workers), concat(round)},
                                  {.least_figures = measured.contenders.size()});
        }});
    }
    run_rounds("measuring the GPU", settings.rounds, turns);

    result.text +=
        concat("\nGPU: ", detail::printable(name), " (cuda:0), median of ", settings.rounds, " rounds\n",
               real ? "" : "  This is the tests' stand-in: what follows is a smoke test, and no GPU result.\n");
    json.insert(json.end(), {{"skipped", nullptr}, {"name", name}, {"stand_in", !real}, {"rounds", settings.rounds}});
    for (const GpuCase& measured : cases) {
        if (!measured.samples.failed()) {
            json.emplace_back(measured.name, report_case(measured, real, result.text));
            continue;
        }
        result.text += concat("  ", measured.name, " failed: the driver ", measured.samples.failure(), '\n');
        json.emplace_back(measured.name, nullptr);
        if (result.failure.empty()) {
            result.failure = concat("the GPU case ", measured.name, ": the driver ", measured.samples.failure());
        }
    }
    result.json.emplace_back("gpu", std::move(json));
}

}  // namespace rwflow::bench
