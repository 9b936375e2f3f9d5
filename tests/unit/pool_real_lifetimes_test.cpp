// The pool on the buffer lifetimes of real models: the CSV files in $RWFLOW_DATA/allocations.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/support/pool_checks.hpp"
#include "tools/bench/allocators/events.hpp"

namespace rwflow::test {
namespace {

std::vector<bench::Event> real_events(const std::string& name) {
    const char* data = std::getenv("RWFLOW_DATA");
    if (data == nullptr || !std::filesystem::is_directory(data)) {
        std::cout << "skipped: RWFLOW_DATA names no folder" << std::endl;
        std::_Exit(77);
    }
    std::ifstream file{std::filesystem::path{data} / "allocations" / (name + ".1048576.csv")};
    std::string text;
    std::getline(file, text);
    std::vector<workloads::Lifetime> lifetimes;
    workloads::Lifetime each;
    for (char comma = 0;
         std::getline(file, text, ',') >> each.lower >> comma >> each.upper >> comma >> each.size_bytes;) {
        lifetimes.push_back({each.lower, each.upper, each.size_bytes * 1024});
    }
    REQUIRE(lifetimes.size() > 100);
    return bench::events_of(lifetimes);
}

}  // namespace

TEST_CASE("the pool spreads no further than best fit, and holds little more than is live", "[pool]") {
    const std::string name = GENERATE("A", "D", "K");
    CAPTURE(name);
    const std::vector<bench::Event> events = real_events(name);
    Ledger ledger;
    Pool pool{std::make_shared<TwoNodes>(ledger, detail::tuning::reservation_bytes)};
    std::vector<Block> blocks(events.size() / 2);
    for (int pass = 0; pass < 2; ++pass) {
        for (const bench::Event& event : events) {
            if (event.allocates) {
                blocks[event.block] = take(pool, event.size_bytes);
            } else {
                give(pool, blocks[event.block]);
            }
        }
    }
    const PoolStatistics statistics = pool.statistics();
    const auto live = static_cast<double>(bench::peak_live_bytes(events));
    const auto model = static_cast<double>(bench::best_fit_bytes(events));
    CHECK(model / live == Approx(1.65).margin(0.2));
    CHECK(static_cast<double>(statistics.peak_live_bytes) == live);
    CHECK(static_cast<double>(statistics.high_water_bytes) == Approx(model).epsilon(0.05));
    CHECK(static_cast<double>(statistics.peak_footprint_bytes) <= 1.05 * live);
}

}  // namespace rwflow::test
