// Rules 13 and 14.
#include "tests/conformance/spread_engine.hpp"

namespace rwflow::test {

TEST_CASE("rule 13: a pusher waits while operations keep ending", "[limits]") {
    ON_EVERY_EXECUTOR(options);
    const bool by_bytes = GENERATE(false, true);
    (by_bytes ? options.max_pending_bytes : options.max_pending_ops) = 16;
    options.stall_interval = 1h;
    Engine engine{options};
    const Var a = engine.var();
    std::uint64_t most_ahead = 0;
    for (std::uint64_t pushed = 1; pushed <= 2000; ++pushed) {
        engine.push([] { std::this_thread::yield(); }, {write(a)}, {.held_bytes = by_bytes ? 1U : 0U});
        most_ahead = std::max(most_ahead, pushed - a.version());
    }
    CHECK(most_ahead <= 16);
}

TEST_CASE("rule 13: the limit doubles while nothing ends, and returns when the backlog drains", "[limits]") {
    ON_EVERY_EXECUTOR(options);
    options.max_pending_ops = 8;
    options.max_pending_bytes = 800;
    options.stall_interval = 1ms;
    LogBook log{options};
    Engine engine{options};
    const Var a = engine.var();
    for (int round = 0; round < 2; ++round) {
        Gate gate{engine, {write(a)}};
        int accepted = 0;
        while (accepted < 100 && engine.try_push(nothing, {write(a)})) {
            ++accepted;
        }
        CHECK(accepted == 7);
        for (int i = 0; i < 5000; ++i) {
            engine.push(nothing, {write(a)}, {.held_bytes = 300});
        }
        gate.open();
        engine.wait(a);
    }
    CHECK(a.version() == 2 * 5008);
}

TEST_CASE("rule 13: try_push refuses, and leaves the body alone; bodies are never throttled", "[limits]") {
    ON_EVERY_EXECUTOR(options);
    options.max_pending_ops = 4;
    options.stall_interval = 1h;
    Engine engine{options};
    const Var a = engine.var(), pusher = engine.var();
    Gate gate{engine, {write(a)}};
    engine.push(
        [&] {
            for (int i = 0; i < 1000; ++i) {
                engine.push(nothing, {write(a)});
            }
        },
        {write(pusher)});
    engine.wait(pusher);

    int seen = 0;
    auto body = [&, value = std::make_unique<int>(7)] { seen = *value; };
    CHECK_FALSE(engine.try_push(std::move(body)));
    gate.open();
    engine.wait(a);
    CHECK(engine.try_push(std::move(body)));  // NOLINT(bugprone-use-after-move): it was refused.
    engine.wait_all();
    CHECK(seen == 7);
}

TEST_CASE("rule 13: the byte limit doubles however the bytes are divided", "[limits]") {
    const std::size_t first_bytes = GENERATE(1, 400, 600, 5000);
    const std::size_t second_bytes = GENERATE(as<std::size_t>{}, 700, 100'000, SIZE_MAX);
    Engine engine{Options{.workers = 1, .max_pending_bytes = 1000, .stall_interval = 1ms}};
    const Var a = engine.var();
    const Gate gate{engine, {}, {.held_bytes = first_bytes}};
    engine.push(nothing, {write(a)}, {.held_bytes = second_bytes});
    engine.wait(a);
    CHECK(a.version() == 1);
}

TEST_CASE("rule 13: one operation alone may hold more than the byte limit", "[limits]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Gate huge{engine, {}, {.held_bytes = SIZE_MAX}};
    CHECK_FALSE(engine.try_push(nothing, {}, {.held_bytes = 1}));
    CHECK(engine.try_push(nothing));
    huge.open();
    engine.wait_all();
    CHECK(engine.try_push(nothing, {}, {.held_bytes = 1}));
}

TEST_CASE("rule 14: a variable may be dropped while it is in use, and is released after that", "[limits]") {
    struct Tracked {
        std::shared_ptr<void> guard;
    };
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var out = engine.var();
    std::atomic<int> releases{0};
    int runs = 0;
    Var a = engine.var();
    Var copy = a;
    Gate gate{engine, {write(a)}};
    engine.push([&, own = a] { ++runs; }, {write(a), write(out)});
    // The variable's poison holds the exception, which shows when it is released.
    engine.push([&] { throw Tracked{on_destruction([&] { ++releases; })}; }, {commute(a)});
    a = Var{};
    copy = Var{};
    gate.open();
    CHECK_THROWS_AS(engine.wait_all(), OpError);
    engine.wait_all();
    CHECK(runs == 1);
    CHECK(releases == 1);
}

TEST_CASE("rule 14: variables are made and dropped on any thread", "[limits]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var total = engine.var();
    int sum = 0;
    const auto work = [&] {
        for (int i = 0; i < 500; ++i) {
            const Var temporary = engine.var();
            const auto value = std::make_shared<int>(0);
            engine.push([value, temporary] { *value = 2; }, {write(temporary)});
            engine.push([&, value] { sum += *value; }, {read(temporary), commute(total)});
        }
    };
    { const std::jthread one{work}, two{work}; }
    engine.wait(total);
    CHECK(sum == 2000);
}

}  // namespace rwflow::test
