#include "tools/bench/memory.hpp"

#include <cstdint>
#include <iomanip>
#include <sstream>
#include <utility>

#include "tools/bench/contenders.hpp"
#include "tools/cli/progress.hpp"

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

    cli::Progress progress{"measuring memory"};
    double done = 0;
    for (const Variant& variant : variants) {
        std::string failure;
        text << "  " << std::left << std::setw(22) << variant.description;
        try {
            const double peak_bytes =
                driver.ask_number({variant.argument, std::to_string(chain_ops), std::to_string(workers)});
            json.emplace_back(variant.key, static_cast<std::int64_t>(peak_bytes));
            text << std::fixed << std::setprecision(1) << peak_bytes / megabyte_bytes << " MB\n";
            failure = peak_bytes < target_bytes ? "" : "it needs more memory than the target";
        } catch (const DriverError& error) {
            json.emplace_back(variant.key, nullptr);
            text << "failed\n";
            failure = error.what();
        }
        if (!failure.empty() && result.failure.empty()) {
            result.failure = std::string{"the long chain in which "} + variant.description + ": " + failure;
        }
        progress.show(++done, variants.size());
    }
    result.text += text.str();
    result.json.emplace_back("memory", std::move(json));
}

}  // namespace rwflow::bench
