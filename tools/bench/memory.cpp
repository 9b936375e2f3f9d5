#include "tools/bench/memory.hpp"

#include <fmt/format.h>

#include <cstdint>
#include <utility>

#include "tools/bench/contenders.hpp"
#include "tools/bench/samples.hpp"
#include "tools/cli/result.hpp"

namespace rwflow::bench {
namespace {

constexpr int chain_ops = 10'000'000;
constexpr std::int64_t megabyte_bytes = 1'000'000;
constexpr std::int64_t target_bytes = 64 * megabyte_bytes;

struct Variant {
    const char* argument;
    const char* key;
    const char* description;
};
constexpr std::array<Variant, 2> variants{{
    {"succeed", "peak_bytes", "every operation runs"},
    {"fail", "failing_peak_bytes", "the first one fails"},
}};

}  // namespace

void measure_memory(int workers, int timeout_seconds, cli::Result& result) {
    const Driver driver = own_driver("long-chain", timeout_seconds);
    cli::Json json{{"ops", chain_ops}, {"target_bytes", target_bytes}};
    std::string text = fmt::format(
        "\nPeak resident memory of a process that runs a chain of {} million operations (target: under {} MB)\n",
        chain_ops / 1'000'000, target_bytes / megabyte_bytes);

    std::array<Samples, variants.size()> peaks;
    std::vector<Turn> turns;
    turns.reserve(variants.size());
    for (std::size_t i = 0; i < variants.size(); ++i) {
        turns.emplace_back([&, i](int) {
            peaks[i].take(driver, {variants[i].argument, std::to_string(chain_ops), std::to_string(workers)});
        });
    }
    run_rounds("measuring memory", 1, {turns});

    for (std::size_t i = 0; i < variants.size(); ++i) {
        const Variant& variant = variants[i];
        std::string failure = peaks[i].failure();
        text += fmt::format("  {:<22}", variant.description);
        if (failure.empty()) {
            const double peak_bytes = peaks[i].median();
            json[variant.key] = static_cast<std::int64_t>(peak_bytes);
            text += fmt::format("{:.1f} MB\n", peak_bytes / megabyte_bytes);
            failure = peak_bytes < target_bytes ? "" : "it needs more memory than the target";
        } else {
            json[variant.key] = nullptr;
            text += "failed\n";
        }
        if (!failure.empty() && result.failure.empty()) {
            result.failure = std::string{"the long chain in which "} + variant.description + ": " + failure;
        }
    }
    result.text += text;
    result.json["memory"] = std::move(json);
}

}  // namespace rwflow::bench
