// The parts of `rwflow run` that a correct engine, or a file of modest size, never lets one see from outside.
#include <unistd.h>

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/catch.hpp"
#include "tools/cli/input_file.hpp"
#include "tools/cli/result.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/report.hpp"

using namespace rwflow;
using namespace rwflow::workloads;

namespace {

cli::Result run_in_order(const Plan& plan, const std::vector<Index>& order) {
    Engine engine{Options{.workers = 2}};
    const Execution execution = execute(engine, plan, order, [](Index) {});
    return report(plan, plan.seconds, analyse(plan.predecessors, plan.seconds), 0, execution);
}

/// The text that `read_text_file` finds in `bytes`, or its complaint.
std::string read_through_pipe(std::string_view bytes, std::size_t limit_bytes) {
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    REQUIRE(::write(ends[1], bytes.data(), bytes.size()) == static_cast<ssize_t>(bytes.size()));
    close(ends[1]);
    std::string outcome;
    try {
        outcome = cli::read_text_file("/dev/fd/" + std::to_string(ends[0]), limit_bytes);
    } catch (const std::invalid_argument& error) {
        outcome = error.what();
    }
    close(ends[0]);
    return outcome;
}

}  // namespace

TEST_CASE("any broken dependency differs from serial execution", "[run]") {
    const std::vector<workloads::Task> tasks = GENERATE(
        std::vector<workloads::Task>{{.id = "write", .outputs = {0}}, {.id = "read", .inputs = {0}}},
        std::vector<workloads::Task>{{.id = "read", .inputs = {0}}, {.id = "update", .inputs = {0}, .outputs = {0}}},
        std::vector<workloads::Task>{{.id = "write", .outputs = {0}}, {.id = "write again", .outputs = {0}}},
        std::vector<workloads::Task>{{.id = "parent"}, {.id = "child", .parents = {0}}});
    const Plan plan = make_plan({tasks, {"file"}});
    INFO(tasks[0].id << ", then " << tasks[1].id);

    CHECK(run_in_order(plan, {0, 1}).failure.empty());

    const cli::Result swapped = run_in_order(plan, {1, 0});
    CHECK(contains(swapped.failure, "differs from serial execution"));
    CHECK(contains(cli::dump(swapped.json), "\"matches_serial\": false"));
}

TEST_CASE("an operation that is lost or repeated differs from serial execution", "[run]") {
    const Plan plan = make_plan({{{.id = "first", .outputs = {0}}, {.id = "second", .inputs = {0}}}, {"file"}});
    CHECK(contains(run_in_order(plan, {0}).failure, "\"second\""));
    CHECK(contains(run_in_order(plan, {0, 0, 1}).failure, "\"first\""));
}

TEST_CASE("the longest path goes first", "[run]") {
    // Taken as listed, two workers would need 2 + 1 + 3.
    const Plan plan = make_plan({{{"a", 2}, {"b", 2}, {"head", 1}, {"tail", 3, {2}}}, {}});
    const Analysis analysis = analyse(plan.predecessors, plan.seconds);
    CHECK(analysis.ranking == std::vector<Index>{2, 3, 0, 1});
    CHECK(simulate_seconds(plan.predecessors, plan.seconds, {0, 1, 2, 3}, 2) == 6);
    CHECK(simulate_seconds(plan.predecessors, plan.seconds, analysis.ranking, 2) == 4);
    CHECK(simulate_seconds(plan.predecessors, plan.seconds, analysis.ranking, 1) == 8);

    std::vector<Index> started;
    Engine engine{Options{.workers = 1}};
    execute(engine, plan, analysis.ranking, [&](Index op) { started.push_back(op); });
    CHECK(started == analysis.ranking);
}

TEST_CASE("the simulation can exceed the lower bound", "[run]") {
    const Plan plan = make_plan({{{"a", 2}, {"b", 2}, {"c", 2}}, {}});
    const Analysis analysis = analyse(plan.predecessors, plan.seconds);
    CHECK(lower_bound_seconds(analysis, 2) == 3);
    CHECK(simulate_seconds(plan.predecessors, plan.seconds, analysis.ranking, 2) == 4);
}

TEST_CASE("the report tells when tasks took longer than their CPU time", "[run]") {
    const Plan plan = make_plan({{{"a", 2}}, {}});
    const auto text_if_it_took = [&](double seconds) {
        const Execution execution{seconds, {seconds}, {seconds}, {}};
        return report(plan, plan.seconds, analyse(plan.predecessors, plan.seconds), 0.5, execution).text;
    };
    CHECK_FALSE(contains(text_if_it_took(1.01), "preempted"));
    CHECK(contains(text_if_it_took(4), "75% of the busy time"));
}

TEST_CASE("parents decide only in the knot that holds them", "[run]") {
    // "update" replaces what its parent read. "late" is outside that knot, and still waits for its producer.
    const Plan plan = make_plan({{{.id = "late", .inputs = {0}},
                                  {.id = "update", .parents = {2}, .outputs = {0}},
                                  {.id = "early", .inputs = {0}}},
                                 {"file"}});
    std::vector<std::string> names(plan.ops.size());
    std::ranges::transform(plan.ops, names.begin(), &PlannedOp::name);
    CHECK(names == std::vector<std::string>{"early", "update", "late"});
}

TEST_CASE("the residual exposes any one kernel call that is left out", "[run]") {
    constexpr Index calls = 20;  // For 4 x 4 tiles.
    const Index left_out = GENERATE(range(Index{0}, Index{calls + 1}));
    Cholesky cholesky{60, 16};
    REQUIRE(cholesky.workflow().tasks.size() == calls);
    for (Index task = 0; task < calls; ++task) {
        if (task != left_out) {
            cholesky.perform(task);
        }
    }
    CHECK((cholesky.residual() <= cholesky.residual_limit()) == (left_out == calls));
}

TEST_CASE("the size limit holds before and after inflating", "[input]") {
    CHECK(read_through_pipe("12345", 5) == "12345");
    CHECK(contains(read_through_pipe("12345", 4), "larger than 4 bytes"));

    using namespace std::string_view_literals;
    constexpr std::string_view thousand_spaces =
        "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x53\x50\x18\x05\xa3"
        "\x60\x14\x0c\x77\x00\x00\x82\xe3\x93\xcd\xe8\x03\x00\x00"sv;
    CHECK(read_through_pipe(thousand_spaces, 1000) == std::string(1000, ' '));
    CHECK(contains(read_through_pipe(thousand_spaces, 999), "inflates to more than 999 bytes"));
}
