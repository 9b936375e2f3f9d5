#include "tools/bench/memory.hpp"

#include <cstdint>
#include <iomanip>
#include <sstream>
#include <utility>

#include "tools/bench/contenders.hpp"
#include "tools/bench/samples.hpp"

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
    cli::Json::Object json{{"ops", chain_ops}, {"target_bytes", target_bytes}};
    std::ostringstream text;
    text << "\nPeak resident memory of a process that runs a chain of " << chain_ops / 1'000'000
         << " million operations (target: under " << target_bytes / megabyte_bytes << " MB)\n";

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
        text << "  " << std::left << std::setw(22) << variant.description;
        if (failure.empty()) {
            const double peak_bytes = peaks[i].median();
            json.emplace_back(variant.key, static_cast<std::int64_t>(peak_bytes));
            text << std::fixed << std::setprecision(1) << peak_bytes / megabyte_bytes << " MB\n";
            failure = peak_bytes < target_bytes ? "" : "it needs more memory than the target";
        } else {
            json.emplace_back(variant.key, nullptr);
            text << "failed\n";
        }
        if (!failure.empty() && result.failure.empty()) {
            result.failure = std::string{"the long chain in which "} + variant.description + ": " + failure;
        }
    }
    result.text += text.str();
    result.json.emplace_back("memory", std::move(json));
}

}  // namespace rwflow::bench
