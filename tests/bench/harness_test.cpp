// What the drivers of `rwflow bench` share: the patterns, the check of results and the search for METG.
#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "tests/support/catch.hpp"
#include "tools/bench/harness/timing.hpp"

namespace rwflow::bench {
namespace {

/// Runs the steps at the given indexes, in that order.
class Scripted final : public Runtime {
public:
    Scripted(Workload& workload, std::vector<std::size_t> order) : workload_{workload}, order_{std::move(order)} {}
    void run() override {
        for (const std::size_t index : order_) {
            workload_.execute(workload_.steps[index]);
        }
    }

private:
    Workload& workload_;
    std::vector<std::size_t> order_;
};

void measure_in_order(Workload workload, const std::vector<std::size_t>& order) {
    measure_cost(workload, [&order](Workload& started) { return std::make_unique<Scripted>(started, order); });
}

/// Always takes the last step that is ready: as far from push order as the edges allow.
std::vector<std::size_t> latest_first(const std::vector<std::vector<std::size_t>>& edges) {
    std::vector<std::size_t> order;
    std::vector<bool> done(edges.size());
    const auto is_done = [&done](std::size_t index) -> bool { return done[index]; };
    while (order.size() < edges.size()) {
        std::size_t step = edges.size() - 1;
        while (done[step] || !std::all_of(edges[step].begin(), edges[step].end(), is_done)) {
            --step;
        }
        done[step] = true;
        order.push_back(step);
    }
    return order;
}

/// A runtime on 4 cores whose operations each cost 1,000 ns of core time more than their bodies.
Cost fixed_overhead(int spins) { return {.wall_ns = (spins + 1000.0) / 4, .plain_loop_ns = 1.0 * spins}; }

}  // namespace

TEST_CASE("the edges that peers are handed are enough for the serial result", "[bench]") {
    const Workload workload = make_workload(GENERATE("chain", "wide", "fanout", "stencil", "random", "cholesky"), 1100);
    CHECK(workload.steps.size() >= 1100);
    CHECK_NOTHROW(measure_in_order(workload, latest_first(predecessors(workload))));
}

TEST_CASE("the edges order nothing that does not conflict", "[bench]") {
    using Indexes = std::vector<std::size_t>;
    const auto fanout = predecessors(make_workload("fanout", 128));
    CHECK(fanout[0].empty());
    CHECK(fanout[63] == Indexes{0});
    CHECK(fanout[64].size() == 63);
    CHECK(fanout[65] == Indexes{1, 64});

    // Three tiles a side: potrf, 2 trsm, 3 updates; potrf, trsm, update; potrf.
    const std::vector<Indexes> cholesky{{}, {0}, {0}, {1}, {1, 2}, {2}, {3}, {4, 6}, {5, 7}, {8}};
    CHECK(predecessors(make_workload("cholesky", 10)) == cholesky);
}

TEST_CASE("a runtime that swaps, drops or repeats an operation is refused", "[bench]") {
    const Workload chain = make_workload("chain", 3);
    CHECK_NOTHROW(measure_in_order(chain, {0, 1, 2}));
    CHECK_THROWS_AS(measure_in_order(chain, {0, 2, 1}), std::runtime_error);
    CHECK_THROWS_AS(measure_in_order(chain, {1, 2}), std::runtime_error);
    CHECK_THROWS_AS(measure_in_order(chain, {0, 1, 2, 2}), std::runtime_error);
}

TEST_CASE("METG is twice a fixed overhead", "[bench]") {
    CHECK(find_metg_ns(4, fixed_overhead) == Approx(2000).epsilon(0.01));
}

TEST_CASE("one lucky size does not decide METG", "[bench]") {
    const auto lucky_once = [](int spins) { return spins == 64 ? Cost{16, 64} : fixed_overhead(spins); };
    CHECK(find_metg_ns(4, lucky_once) == Approx(2000).epsilon(0.01));
}

TEST_CASE("a runtime that uses one core of four has no METG", "[bench]") {
    CHECK(std::isinf(find_metg_ns(4, [](int spins) { return Cost{spins + 10.0, 1.0 * spins}; })));
}

}  // namespace rwflow::bench
