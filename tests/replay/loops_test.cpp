// What docs/reference/replay.md promises of `repeat` and `repeat_until`.
#include <numeric>

#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

constexpr std::size_t ring_parts = 4;

// Each part of `to` becomes the sum of its neighbours in `from`. It is slow enough for the parts not to be fused.
void push_ring_step(Storage& storage, const Buffer<unsigned>& from, const Buffer<unsigned>& to) {
    for (std::size_t part = 0; part < ring_parts; ++part) {
        storage.push(
            [](Context& context, View<const unsigned> own, View<const unsigned> next, View<unsigned> out) {
                for (const auto end = std::chrono::steady_clock::now() + 5us; std::chrono::steady_clock::now() < end;) {
                }
                out[0] = 3 * own[0] + next[0] + static_cast<unsigned>(context.launch());
            },
            read(from.slice(part, 1)), read(from.slice((part + 1) % ring_parts, 1)), overwrite(to.slice(part, 1)));
    }
}

bool never_holds(int /*value*/) { return false; }

}  // namespace

TEST_CASE("a loop has the result of launching until its condition holds", "[loops]") {
    ON_EVERY_EXECUTOR(options);
    const int variant = GENERATE(0, 1, 2);
    options.checked_access = variant == 1;
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = variant == 2 ? 4096U : 0U}};
    const std::uint64_t turns = variant == 0 ? 100 : 4;
    std::array<unsigned, ring_parts> expected{1, 2, 3, 4};
    for (unsigned half = 0; half < 2 * turns; ++half) {
        const auto before = expected;
        for (std::size_t part = 0; part < ring_parts; ++part) {
            expected[part] = 3 * before[part] + before[(part + 1) % ring_parts] + half / 2;
        }
    }
    const auto u = storage.buffer<unsigned>(ring_parts, "u");
    storage.push([](View<unsigned> out) { std::iota(out.begin(), out.end(), 1U); }, overwrite(u));
    const Replay step = capture(engine, [&] {
        const auto v = storage.buffer<unsigned>(ring_parts, "v");
        push_ring_step(storage, u, v);
        push_ring_step(storage, v, u);
    });

    const auto launches = step.repeat_until(
        u, [&](View<const unsigned> now) { return std::ranges::equal(now, expected); }, 2 * turns);
    CHECK(std::ranges::equal(storage.host_read(u), expected));
    CHECK(*storage.host_read(launches) == turns);
    CHECK(step.statistics().launches == turns);
}

TEST_CASE("versions and the numbers of launches count each turn of a loop", "[loops]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Var a = engine.var("a");
    const auto done = storage.object(false, "done");
    std::vector<std::uint64_t> numbers;
    const Replay step = capture(engine, [&] {
        storage.push(
            [&](Context& context, bool& flag) {
                numbers.push_back(context.launch());
                flag = numbers.size() == 20;
            },
            write(done), write(a));
    });
    step.launch();
    step.repeat(0);
    step.repeat(5);
    const auto until_done = step.repeat_until(done);
    const auto until_limit = step.repeat_until(done, 3);
    step.launch();
    engine.wait(a);
    std::vector<std::uint64_t> expected(24);
    std::iota(expected.begin(), expected.end(), 0);
    CHECK(numbers == expected);
    CHECK(a.version() == 24);
    CHECK(*storage.host_read(until_done) == 14);
    CHECK(*storage.host_read(until_limit) == 3);
}

TEST_CASE("a loop ends at a failure, at a cancellation and at an exception of its predicate", "[loops]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Var side = engine.var("side");
    const Group group = engine.group("solve");
    const auto x = storage.object(0, "x");
    std::function<void()> at_seven = nothing;
    const Replay step = capture(engine, [&] {
        storage.push([](int& value) { ++value; }, write(x));
        storage.push([&](const int& value) { value == 7 ? at_seven() : void(); }, read(x), write(side));
    });

    SECTION("a failure that does not reach the condition") {
        at_seven = throws("diverged");
        const auto launches = step.repeat_until(x, never_holds);
        CHECK(message_of([&] { storage.wait(launches); }).find("diverged") != std::string::npos);
        CHECK(*storage.host_read(x) == 7);
    }
    SECTION("a failure of a body that writes nothing") {
        const Replay checked = capture(engine, [&] {
            storage.push([](int& value) { ++value; }, write(x));
            storage.push([](const int& value) { value == 3 ? throws("too many")() : void(); }, read(x));
        });
        checked.repeat(10);
        CHECK(message_of([&] { engine.wait_all(); }).find("too many") != std::string::npos);
        CHECK(*storage.host_read(x) == 3);
    }
    SECTION("a cancellation between two launches poisons the data") {
        at_seven = [&] { group.cancel(); };
        step.repeat(Replay::unlimited, group);
        CHECK(fails_with<Cancelled>([&] { group.wait(); }));
        CHECK(fails_with<Cancelled>([&] { storage.wait(x); }));
        CHECK(side.version() == 8);
    }
    SECTION("the predicate") {
        const auto launches = step.repeat_until(x, [](int value) { return value == 5 && (throws("odd")(), true); });
        CHECK(message_of([&] { engine.wait_all(); }).find("test of replay") != std::string::npos);
        CHECK(caught([&] { storage.wait(launches); }));
        CHECK(*storage.host_read(x) == 5);
    }
}

TEST_CASE("a compiled loop does not block its caller, and lets other work pass", "[loops]") {
    Engine engine{Options{.workers = GENERATE(1, 4)}};
    Storage storage{engine};
    const Var a = engine.var("a"), b = engine.var("b");
    const auto x = storage.object(0, "x");
    std::atomic<int> turns{0};
    std::atomic<bool> stop{false};
    Replay step = capture(engine, [&] {
        storage.push([&](int& value) { turns = ++value; }, write(x), read(a));
        engine.push(nothing, {write(b)});
    });
    Gate gate{engine, {write(a)}};
    const auto launches = step.repeat_until(x, [&](int) { return stop.load(); });
    step = {};
    int seen_after = 0;
    engine.push([&] { seen_after = turns; }, {write(a)});
    CHECK(turns == 0);
    gate.open();
    spin_until([&] { return turns > 100; });
    engine.push([&] { stop = true; }, {});
    engine.wait_all();
    CHECK(std::cmp_equal(*storage.host_read(launches), seen_after));
}

TEST_CASE("a reduction can be the condition of a loop", "[loops]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const auto total = storage.object(0, "total");
    const Replay step = capture(engine, [&] {
        for (int part = 1; part <= 4; ++part) {
            storage.push([part](int& sum) { sum += part; }, reduce(total, std::plus<>{}));
        }
    });
    CHECK(*storage.host_read(step.repeat_until(total, [](int value) { return value >= 200; })) == 20);
    CHECK(*storage.host_read(total) == 200);
}

TEST_CASE("a loop over coroutines waits for each launch", "[loops]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const auto x = storage.object(0, "x");
    const Replay step = capture(engine, [&] {
        storage.push(
            [](int& value) -> Task<> {
                ++value;
                co_return;
            },
            write(x));
    });
    CHECK(*storage.host_read(step.repeat_until(x, [](int value) { return value == 6; })) == 6);
}

TEST_CASE("a loop refuses a condition that cannot end it", "[loops]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const auto both = storage.buffer<int>(2, "both");
    const Replay step =
        capture(engine, [&] { storage.push([](View<int> out) { out[0] = 0; }, overwrite(both.slice(0, 1))); });
    const auto repeat = [&](const Buffer<int>& condition, std::uint64_t most = Replay::unlimited) {
        return step.repeat_until(
            condition, [](View<const int> now) { return now[0] != 0; }, most);
    };
    CHECK(message_of<std::invalid_argument>([&] { repeat({}); }).find("empty") != std::string::npos);
    CHECK(message_of<std::invalid_argument>([&] { repeat(storage.buffer<int>(0)); }).find("empty") !=
          std::string::npos);
    CHECK(message_of<std::invalid_argument>([&] {
              repeat(both.slice(1, 1));
          }).find("does not write the condition \"both\"") != std::string::npos);
    CHECK(fails_with<Unwritten>([&] { storage.wait(repeat(both.slice(1, 1), 5)); }));
    Engine other{Options{.schedule = Schedule::serial}};
    CHECK(message_of<std::invalid_argument>([&] { repeat(Storage{other}.buffer<int>(1)); }).find("another engine") !=
          std::string::npos);
    CHECK(step.statistics().launches == 1);
    CHECK(caught<std::invalid_argument>([] { Replay{}.repeat(1); }));
    CHECK(caught<std::logic_error>([&] { static_cast<void>(capture(engine, [&] { step.repeat(1); })); }));
}

}  // namespace rwflow::test
