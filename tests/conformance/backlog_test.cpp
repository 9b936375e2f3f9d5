// What a backlog and an idle engine may hold: the slack of rule 13, loans, and scratch memory.
#include <malloc.h>
#include <sys/mman.h>

#include <latch>

#include "engine/base/pages.hpp"
#include "engine/extension.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

// A pusher that finds no room, by a clock of the test's own.
struct RefusedPusher {
    void stay(std::chrono::milliseconds time, bool body_runs) {
        for (const auto end = now + time; now < end; now += 10ms) {
            slack.note_ended(ended);
            if (slack.note_refusal(now)) {
                const std::uint64_t older = slack.horizon() - std::min(ended_in_order, slack.horizon());
                slack.adjust(now, {body_runs, pushed, pushed - ended_in_order, older});
            }
        }
    }
    void end_oldest() { ++ended, ++ended_in_order, ++pushed; }

    const Options options{.max_pending_ops = 3200, .max_pending_bytes = 32'000};
    detail::Slack slack{options};
    detail::Clock::time_point now{1h};
    std::uint64_t pushed = 3200;
    std::uint64_t ended = 0;
    std::uint64_t ended_in_order = 0;
};

struct FlaggedLoan final : detail::Loan {
    [[nodiscard]] bool is_dropped() const noexcept override { return ++looks, dropped; }

    bool dropped = false;
    mutable int looks = 0;
};

bool is_resident(std::byte* address) {
    unsigned char state = 0;
    std::byte* page = address - reinterpret_cast<std::uintptr_t>(address) % detail::os::page_bytes();
    return mincore(page, 1, &state) == 0 && (state & 1) != 0;
}

}  // namespace

TEST_CASE_METHOD(RefusedPusher, "rule 13: bodies of 5 s raise the limits by a sixth, however many they are",
                 "[backlog]") {
    for (int body = 0; body < 10; ++body) {
        stay(5s, true);
        CHECK((slack.limit_bytes() > 36'000 && slack.limit_bytes() <= 37'000));
        CHECK((slack.limit_ops() > 3600 && slack.limit_ops() <= 3700));
        end_oldest();
        slack.note_ended(ended);
        CHECK(slack.limit_bytes() == 32'000);
    }
}

TEST_CASE_METHOD(RefusedPusher, "rule 13: the pushes that a blocked body lets in do not undo its slack", "[backlog]") {
    for (int second = 0; second < 10; ++second) {
        stay(1s, true);
        ++ended;
    }
    CHECK(slack.limit_ops() > 10 * options.max_pending_ops);
    CHECK(slack.limit_bytes() <= 33'000);
    end_oldest();
    stay(260ms, true);
    CHECK(slack.limit_ops() < 3300);
}

TEST_CASE_METHOD(RefusedPusher, "rule 13: doubled limits return once bodies work the backlog off", "[backlog]") {
    stay(1100ms, false);
    CHECK(slack.limit_bytes() == 16 * options.max_pending_bytes);
    end_oldest();
    stay(260ms, false);  // The pusher may be settling its operations one by one.
    CHECK(slack.limit_bytes() == 16 * options.max_pending_bytes);
    end_oldest();
    stay(260ms, true);
    CHECK(slack.limit_bytes() < 33'000);
}

TEST_CASE("rule 13: the byte limit does not double while a body runs", "[backlog]") {
    enum class Body : std::uint8_t { plain, blocking, unsettled, settled, in_a_loop };
    const Body body = GENERATE(Body::plain, Body::blocking, Body::unsettled, Body::settled, Body::in_a_loop);
    std::latch started{1}, go{1};
    const auto run = [&] { started.count_down(), go.wait(); };
    Engine engine{Options{.workers = 2, .max_pending_bytes = 1000, .stall_interval = 1ms}};
    const PushOptions full{.lane = body == Body::blocking ? Lane::blocking : Lane::compute, .held_bytes = 1000};
    if (body == Body::unsettled) {
        engine.push_async([&](Completion done) { run(), done.finish(); }, {}, full);
    } else if (body == Body::settled) {
        engine.push_async([&](Completion done) { done.finish(), run(); }, {}, full);
    } else if (body == Body::in_a_loop) {
        engine.push([&] { parallel_for(0, 2, [&](std::size_t index) { index == 1 ? run() : void(); }); }, {}, full);
    } else {
        engine.push(run, {}, full);
    }
    started.wait();
    const std::jthread pusher{[&] { engine.push(nothing, {}, {.held_bytes = 1000}); }};
    while (engine.counters().throttled_seconds < 0.05 && engine.counters().pushed == 1) {
        std::this_thread::sleep_for(1ms);
    }
    CHECK(engine.counters().pushed == 1);
    go.count_down();
}

TEST_CASE("rule 13: a pusher gets on although a body waits for it", "[backlog]") {
    const bool by_bytes = GENERATE(false, true);
    std::latch go{1};
    Engine engine{Options{.workers = 1, .max_pending_ops = 4, .max_pending_bytes = 1000, .stall_interval = 1ms}};
    const Var a = engine.var();
    engine.push([&] { go.wait(); }, {write(a)}, {.held_bytes = 1000});
    for (int i = 0; i < (by_bytes ? 2 : 100); ++i) {
        engine.push(nothing, {write(a)}, {.held_bytes = by_bytes ? 1U : 0U});
    }
    CHECK(a.version() == 0);
    go.count_down();
}

TEST_CASE("rule 13: a body that waits for the engine does not count as running", "[backlog]") {
    Engine engine{Options{.workers = 1, .max_pending_bytes = 1000, .stall_interval = 1ms}};
    const Var gated = engine.var(), after = engine.var();
    Gate gate{engine, {write(gated)}};
    engine.push([&] { engine.wait(gated); }, {write(after)}, {.held_bytes = 1000});
    engine.push(nothing, {write(after)}, {.held_bytes = 100'000});  // By the creep alone, that would take an hour.
    CHECK(after.version() == 0);
    gate.open();
}

TEST_CASE("rule 13: a loan counts from when it is found dropped until it is removed", "[backlog]") {
    Engine engine{Options{.workers = 1, .max_pending_bytes = 1000}};
    const auto has_room = [&] { return engine.try_push(nothing, {}, {.held_bytes = 500}); };
    detail::Loans loans{*detail::Internals::core(engine)};
    std::vector<FlaggedLoan> all(100);
    for (FlaggedLoan& loan : all) {
        loans.add(loan, 600);
    }
    CHECK_FALSE(loans.review());
    CHECK(std::ranges::count(all, 0, &FlaggedLoan::looks) > 50);
    CHECK(has_room());
    engine.wait_all();

    all[50].dropped = true;
    int finds = 0;
    for (int round = 0; round < 10; ++round) {
        finds += loans.review() ? 1 : 0;
    }
    CHECK(finds == 1);
    CHECK_FALSE(has_room());
    for (FlaggedLoan& loan : all) {
        loans.remove(loan);
        loans.remove(loan);
    }
    CHECK_FALSE(loans.review());
    CHECK(has_room());
}

TEST_CASE("an idle thread gives its large scratch back", "[backlog]") {
    constexpr std::size_t size_bytes = 8 << 20;
    mallopt(M_PERTURB, 0);  // Meson has the heap fill freed blocks, which would bring their pages back.
    Engine engine{Options{.workers = 2}};
    const Lane lane = GENERATE(Lane::compute, Lane::blocking);
    std::byte* touched = nullptr;
    bool was_resident = false;
    const auto touch = [&](Context& context) {
        touched = &context.scratch(size_bytes)[size_bytes / 2];
        *touched = std::byte{1};
        was_resident = is_resident(touched);
    };
    engine.push(touch, {}, {.lane = lane});
    engine.wait_all();
    REQUIRE(was_resident);
    for (int look = 0; look < 2000 && is_resident(touched); ++look) {  // A spare thread would exit only after 5 s.
        std::this_thread::sleep_for(2ms);
    }
    CHECK_FALSE(is_resident(touched));
}

TEST_CASE("scratch outlasts a gap between bodies, and small bodies do not keep it", "[backlog]") {
    detail::Scratch scratch;
    scratch.take(8 << 20)[4 << 20] = std::byte{7};
    scratch.rewind({});
    const detail::Deadline due = scratch.rest();
    REQUIRE(due != detail::never);
    CHECK(scratch.take(8 << 20)[4 << 20] == std::byte{7});
    scratch.rewind({});

    std::this_thread::sleep_until(scratch.rest());
    std::ignore = scratch.take(100);
    scratch.rewind({});
    CHECK(scratch.rest() == detail::never);
}

}  // namespace rwflow::test
