// Random programs on the engine equal the serial model; and where they do not, `stress` finds, shrinks and says it.
#include <latch>

#include "tests/support/executors.hpp"
#include "tests/unit/scoped_state.hpp"
#include "tools/cli/result.hpp"
#include "tools/commands/stress/generator.hpp"
#include "tools/commands/stress/report.hpp"
#include "tools/commands/stress/scratch.hpp"

namespace rwflow::test {
namespace {

using stress::Campaign;
using stress::Program;
using stress::Step;
using stress::Summary;

Summary run(const Campaign& campaign) {
    return stress::run_campaign(campaign, [](const Summary&) { return true; });
}

Summary run_clean(const Campaign& campaign) {
    Summary summary = run(campaign);
    INFO(stress::report(campaign, summary).text);
    REQUIRE_FALSE(summary.finding);
    REQUIRE(summary.operations == campaign.operations);
    return summary;
}

template <class Wanted>
std::uint64_t first_program_that(Wanted&& wanted) {
    std::uint64_t index = 0;
    while (!wanted(stress::generate(1, index, true, UINT64_MAX).program)) {
        ++index;
    }
    return index;
}

bool is_plain(const Program& program) {
    return !program.racing && program.faults.throws == 0 && !program.has_buffers &&
           std::ranges::none_of(program.steps, [](const Step& step) {
               return step.has(stress::fails | stress::async) || step.group != 0 || step.block != 0;
           });
}

// A short program in which every body runs, and on the serial executor one at a time.
Campaign plain_campaign() {
    return {.first_program = first_program_that(is_plain), .operations = 150, .machine = {.workers = 2}};
}

std::uint32_t id_of_push(const Campaign& campaign, std::size_t from) {
    const Program program = stress::generate(campaign.seed, campaign.first_program, false, campaign.operations).program;
    return std::ranges::find(std::span{program.steps}.subspan(from), stress::Action::push, &Step::action)->id;
}

stress::Record play(const Program& program) {
    std::atomic<std::size_t> position;
    return stress::play(program, {.workers = 2}, position);
}

std::optional<stress::Mismatch> compare(const Program& program, const stress::Record& record) {
    stress::Coverage coverage;
    return stress::compare_with_model(program, record, coverage);
}

}  // namespace

// Catch2's --rng-seed gives other programs.
TEST_CASE("dense programs equal the model on 1 to 16 workers", "[programs]") {
    const int workers = GENERATE(range(1, 17));
    run_clean(
        {.seed = 100 * std::uint64_t{random_seed()} + workers, .operations = 10'000, .machine = {.workers = workers}});
}

TEST_CASE("a long program equals the model", "[programs]") {
    const Summary summary =
        run_clean({.seed = random_seed(), .first_program = 64, .operations = 100'000, .machine = {.workers = 3}});
    CHECK(summary.programs == 1);
    CHECK(summary.coverage.ran > summary.operations / 2);
}

TEST_CASE("programs that spill equal the model", "[programs]") {
    const ScopedVariable schedule{"RWFLOW_SCHEDULE", GENERATE("threaded", "seed:1")};
    run_clean(
        {.seed = random_seed(), .spilling = stress::Spilling::all, .operations = 2500, .machine = {.workers = 3}});
}

TEST_CASE("a fault at any read or write of the disk fails one operation at most, and loses nothing", "[programs]") {
    constexpr auto briefly = stress::Spilling::all_briefly;
    Campaign campaign{.spilling = briefly, .operations = 40, .machine = {.workers = 2}};
    for (;; ++campaign.first_program) {
        const Program program = stress::generate(1, campaign.first_program, true, 40, briefly).program;
        if (program.has_files && program.spare_cells == 0 && !program.racing) {
            break;
        }
    }
    CHECK(run_clean(campaign).coverage.failed_by_disk > 10);
}

TEST_CASE("the model excuses a DiskError only for a fault that has struck", "[findings]") {
    Program program{
        .variables = 1, .has_buffers = true, .spills = true, .has_files = true, .faults = {.read_error = 1}};
    for (std::uint32_t id = 1; id <= 2; ++id) {
        program.steps.push_back({.id = id, .touch_count = 1, .source = {.buffer = 2, .count = 8}});
    }
    const ScopedVariable schedule{"RWFLOW_SCHEDULE", "serial"};
    const ScratchFolder folder;
    std::atomic<std::size_t> position;
    stress::Record record = stress::play(program, {.directory = folder.path()}, position);
    REQUIRE(record.seen[0] == stress::nothing_seen);
    REQUIRE_FALSE(compare(program, record));
    SECTION("no read has failed") { record.disk_reads = 0; }
    SECTION("a second operation has failed") {
        record.seen[1] = stress::nothing_seen;
        record.seen[2] = stress::Blame{1, stress::Cause::disk, 1}.observed(false);
    }
    CHECK(compare(program, record));
}

TEST_CASE("a file that is left behind or kept open is found", "[findings]") {
    const stress::Scratch scratch{""};
    CHECK_FALSE(scratch.has_leftovers());
    std::ofstream file{scratch.path() + "/left"};
    std::filesystem::remove(scratch.path() + "/left");
    CHECK(scratch.has_leftovers());
    file.close();
    CHECK_FALSE(scratch.has_leftovers());
    std::filesystem::create_directory(scratch.path() + "/left");
    CHECK(scratch.has_leftovers());
}

TEST_CASE("the digest is the same on any workers and any schedule", "[digest]") {
    Campaign campaign{.seed = 7, .operations = 30'000};
    const auto run_on = [&](const char* schedule, int workers) {
        CAPTURE(schedule, workers);
        const ScopedVariable chosen{"RWFLOW_SCHEDULE", schedule};
        campaign.machine.workers = workers;
        return run_clean(campaign);
    };
    const Summary serial = run_on("serial", 0);
    CHECK(run_on("seed:1", 0).digest == serial.digest);
    CHECK(run_on("seed:2", 0).digest == serial.digest);
    for (const int workers : {1, 2, 7}) {
        CHECK(run_on("threaded", workers).digest == serial.digest);
    }
    ++campaign.seed;
    CHECK(run_on("serial", 0).digest != serial.digest);

    // The programs would prove little if nearly all of them ran, or nearly none, or if a feature were missing.
    const stress::Coverage& held = serial.coverage;
    CHECK(held.ran > campaign.operations / 2);
    CHECK(held.skipped > campaign.operations / 100);
    CHECK(std::min({held.failed, held.cancelled, held.injected, held.nested, held.asynchronous, held.on_buffers,
                    held.on_devices, held.on_boxes, held.on_aliases, held.on_grids, held.on_objects, held.coroutines,
                    held.forks, held.reductions, held.launches, held.racing, held.spilling, held.disk_transfers,
                    held.waits}) > 10);
}

TEST_CASE("the model checks every step", "[findings]") {
    const auto has_all = [](const Program& each) {
        return !each.racing && each.has_buffers && !each.spills && each.faults.throws > 0;
    };
    const Program program = stress::generate(1, first_program_that(has_all), true, 200).program;
    stress::Record record = play(program);
    REQUIRE_FALSE(compare(program, record));
    std::size_t found = 0;
    for (std::size_t at = 0; at < record.seen.size(); ++at) {
        record.seen[at] ^= 4;
        const auto mismatch = compare(program, record);
        found += mismatch && mismatch->at == at ? 1 : 0;
        record.seen[at] ^= 4;
    }
    CHECK(found == record.seen.size());
}

TEST_CASE("racing pushes are checked against the order in which they took effect", "[findings]") {
    Program program{.variables = 4, .pushers = 2, .racing = true};
    for (std::uint32_t id = 1; id <= 4; ++id) {
        program.steps.push_back({.id = id, .touch_count = 1, .touch_list = {{{0, AccessMode::write}}}});
    }
    stress::Record record = play(program);
    REQUIRE_FALSE(compare(program, record));
    const bool same_pusher = GENERATE(false, true);
    std::swap(record.effects[0].order, record.effects[same_pusher ? 2 : 1].order);
    const auto mismatch = compare(program, record);
    REQUIRE(mismatch);
    CHECK((mismatch->out_of_order || !same_pusher));
}

TEST_CASE("a planted fault is shrunk to the two steps that it takes", "[findings]") {
    const ScopedVariable schedule{"RWFLOW_SCHEDULE", "serial"};
    Campaign campaign = plain_campaign();
    const std::uint32_t trigger = id_of_push(campaign, 30);
    const std::uint32_t victim = id_of_push(campaign, 110);
    // Each run has a copy of its own.
    campaign.machine.in_body = [=, armed = false](const Step& step) mutable {
        armed |= step.id == trigger;
        if (armed && step.id == victim) {
            throw std::logic_error{"planted"};
        }
    };
    const Summary summary = run(campaign);
    REQUIRE(summary.finding);
    const std::vector<Step>& steps = summary.finding->program.steps;
    REQUIRE(steps.size() == 2);
    CHECK((steps[0].id == trigger && steps[1].id == victim));
    CHECK((steps[0].traits == 0 && steps[1].touch_count <= 1));

    const cli::Result result = stress::report(campaign, summary);
    INFO(result.text);
    CHECK(contains(result.failure, "of seed 1 failed: step #" + std::to_string(victim) + " saw no run of its body"));
    CHECK(contains(result.text, "\n  #" + std::to_string(trigger) + " push"));
    CHECK(contains(result.text,
                   "--seed 1 --workers 2 --first-program " + std::to_string(campaign.first_program) + " --ops 150"));
    CHECK(contains(cli::dump(result.json), "\"matches_serial\": false"));
}

TEST_CASE("a fault that strikes once is reported, unshrunk", "[findings]") {
    Campaign campaign = plain_campaign();
    campaign.shrink_time = 200ms;
    std::atomic<bool> struck{false};
    campaign.machine.in_body = [&](const Step&) {
        if (!struck.exchange(true)) {
            throw std::logic_error{"planted"};
        }
    };
    const Summary summary = run(campaign);
    REQUIRE(summary.finding);
    CHECK(summary.finding->program.steps.size() == summary.finding->original_steps);
    CHECK(contains(stress::report(campaign, summary).text, "did not fail again"));
}

TEST_CASE("the watchdog finds a planted hang, which is shrunk to its step", "[findings]") {
    Campaign campaign = plain_campaign();
    campaign.operations = 20;
    campaign.patience = 400ms;
    const std::uint32_t victim = id_of_push(campaign, 10);
    const auto released = std::make_shared<std::latch>(1);
    campaign.machine.in_body = [=](const Step& step) {
        if (step.id == victim) {
            released->wait();
        }
    };
    // A run that gets no CPU for all of `patience` counts as a hang too, at whatever step it was.
    Summary summary;
    cli::Result result;
    const auto is_planted_hang = [&] {
        return summary.finding && std::ranges::count(summary.finding->program.steps, victim, &Step::id) == 1 &&
               contains(result.failure, "it hangs at the closing wait_all");
    };
    for (int attempt = 0; attempt < 4 && !is_planted_hang(); ++attempt) {
        summary = run(campaign);
        result = stress::report(campaign, summary);
    }
    released->count_down();
    campaign.machine.in_body = nullptr;
    spin_until([&] { return released.use_count() == 1; });  // The engines that were left behind have ended.

    INFO(result.text);
    REQUIRE(is_planted_hang());
    CHECK(summary.finding->program.steps.size() == 1);
}

}  // namespace rwflow::test
