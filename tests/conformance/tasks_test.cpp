// Bodies that are coroutines.
#include <cfenv>
#include <filesystem>
#include <latch>
#include <numeric>
#include <set>

#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

Task<long> fibonacci(int n) {
    if (n < 2) {
        co_return n;
    }
    auto [a, b] = co_await all(fibonacci(n - 1), fibonacci(n - 2));
    co_return a + b;
}

Task<int> value_of(int value) { co_return value; }

Task<int> failing(const char* message, std::atomic<int>& started) {
    ++started;
    throw std::runtime_error{message};
    co_return 0;
}

Task<int> after(Engine& engine, Var var, int value) {
    co_await engine.ready(var);
    co_return value;
}

// Runs `task` below so many forks that each has a child left to steal.
Task<> under_forks(int depth, Task<> task) {
    if (depth != 0) {
        task = under_forks(depth - 1, std::move(task));
    }
    co_await all(std::move(task), value_of(0));
}

template <class Body>
void run(Engine& engine, Body body) {
    engine.push(body);
    engine.wait_all();
}

void await_suspension(Engine& engine, const Var& var) {
    spin_until(
        [&] { return !engine.wait_for(var, 0s) && engine.explain(var).find("is suspended") != std::string::npos; });
}

std::ptrdiff_t threads_of_process() {
    return std::distance(std::filesystem::directory_iterator{"/proc/self/task"}, {});
}

}  // namespace

TEST_CASE("forked tasks give their results, and are no operations", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    long result = 0;
    run(engine, [&]() -> Task<> { result = co_await fibonacci(18); });
    CHECK(result == 2584);
    CHECK(engine.counters().pushed == 1);
}

TEST_CASE("all takes tasks of any types, and a vector of any length", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const int count = GENERATE(0, 1, 3000);
    std::vector<int> values{-1};
    int moved = 0;
    std::atomic<int> effects{0};
    run(engine, [&]() -> Task<> {
        const auto effect = [&]() -> Task<> {
            ++effects;
            co_return;
        };
        const auto boxed = []() -> Task<std::unique_ptr<int>> { co_return std::make_unique<int>(7); };
        auto [none, box, plain] = co_await all(effect(), boxed(), value_of(2));
        moved = *box * plain;
        co_await all(effect(), effect());

        std::vector<Task<int>> tasks;
        tasks.reserve(count);
        for (int index = 0; index < count; ++index) {
            tasks.push_back(value_of(index));
        }
        values = co_await all(std::move(tasks));
    });
    std::vector<int> expected(count);
    std::iota(expected.begin(), expected.end(), 0);
    CHECK(values == expected);
    CHECK(moved == 14);
    CHECK(effects == 3);
}

TEST_CASE("forked tasks run at the same time, also if the workers were asleep", "[tasks][cpu]") {
    Engine engine{Options{.workers = 4}};
    for (int round = 0; round < 50; ++round) {
        std::latch together{4};
        std::array<int, 4> workers{};
        run(engine, [&](Context& context) -> Task<> {
            const auto meet = [&](int index) -> Task<> {
                together.arrive_and_wait();
                workers.at(index) = context.worker();
                co_return;
            };
            co_await all(meet(0), meet(1), meet(2), meet(3));
        });
        REQUIRE(std::set(workers.begin(), workers.end()).size() == 4);
        std::this_thread::sleep_for(round * 10us);
    }
}

TEST_CASE("long loops and deep recursions of tasks take no stack", "[tasks][cpu]") {
    Engine engine{Options{.workers = 1, .stack_bytes = 1 << 20}};
    long sum = 0;
    run(engine, [&]() -> Task<> {
        const auto deep = [](const auto& self, int levels) -> Task<int> {
            if (levels == 0) {
                co_return 0;
            }
            co_return 1 + co_await self(self, levels - 1);
        };
        sum = co_await deep(deep, 50'000);
        for (int turn = 0; turn < 50'000; ++turn) {
            sum += co_await value_of(1);
        }
    });
    CHECK(sum == 100'000);
}

TEST_CASE("rule 4: a coroutine's operation ends with its task, and its closure lasts", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var input = engine.var("input");
    const Var output = engine.var("output");
    Gate gate{engine, {write(input)}};
    std::vector<std::string> events;
    engine.push(
        [&, text = std::string(100, 'x'), note = on_destruction([&] { events.emplace_back("closure"); })]() -> Task<> {
            const auto local = on_destruction([&] { events.emplace_back("local"); });
            co_await engine.ready(input);
            events.push_back(std::to_string(text.size()));
        },
        {write(output)});
    engine.push([&] { events.emplace_back("next"); }, {read(output)});
    await_suspension(engine, output);
    CHECK(output.version() == 0);
    gate.open();
    engine.wait_all();
    CHECK(events == std::vector<std::string>{"100", "local", "closure", "next"});
}

TEST_CASE("suspended tasks hold no threads", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var input = engine.var();
    Gate gate{engine, {write(input)}};
    const auto threads = threads_of_process();
    constexpr int count = 2000;
    std::atomic<int> started{0};
    std::atomic<int> sum{0};
    for (int index = 0; index < count; ++index) {
        engine.push([&]() -> Task<> {
            ++started;
            auto [a, b] = co_await all(after(engine, input, 1), after(engine, input, 2));
            sum += a + b;
        });
    }
    spin_until([&] { return !engine.wait_all_for(0s) && started == count; });
    CHECK(threads_of_process() == threads);
    CHECK(sum == 0);
    gate.open();
    engine.wait_all();
    CHECK(sum == 3 * count);
}

// It would take minutes if the end of each wait looked at all the others.
TEST_CASE("one operation may have very many waits at once", "[tasks][cpu]") {
    Engine engine{Options{.workers = 1}};
    const Var input = engine.var();
    constexpr std::size_t count = 100'000;
    std::vector<int> values;
    run(engine, [&]() -> Task<> {
        engine.push(nothing, {write(input)});  // It starts once every task is suspended.
        std::vector<Task<int>> tasks;
        tasks.reserve(count);
        while (tasks.size() < count) {
            tasks.push_back(after(engine, input, 1));
        }
        values = co_await all(std::move(tasks));
    });
    CHECK(values == std::vector(count, 1));
}

TEST_CASE("a task awaits what it pushes, a group, and another engine", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine other{Options{.workers = 1}};
    Engine engine{options};
    std::vector<int> seen;
    run(engine, [&]() -> Task<> {
        int value = 0;
        const Var var = engine.var();
        for (int turn = 0; turn < 300; ++turn) {
            engine.push([&] { ++value; }, {write(var)});
            co_await engine.ready(var);
        }
        seen.push_back(value);

        int copy = 0;
        engine.push([&] { copy = value; }, {read(var)});
        co_await engine.ready(write(var));
        seen.push_back(copy);

        const Group group = engine.group();
        engine.push([&] { engine.push([&] { engine.push([&] { value = 1; }); }); }, {}, {.group = group});
        co_await group.ready();
        co_await Group{}.ready();
        seen.push_back(value);

        const Var foreign = other.var();
        for (int turn = 0; turn < 100; ++turn) {
            other.push([&] { ++value; }, {write(foreign)});
            co_await other.ready(foreign);
        }
        seen.push_back(value);
    });
    CHECK(seen == std::vector{300, 300, 1, 101});
}

TEST_CASE("rules 6 to 8 hold for tasks", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var input = engine.var("input");
    const Var output = engine.var("output");
    std::atomic<int> started{0};

    SECTION("every child runs, and the first in the list gives the error") {
        Gate gate{engine, {write(input)}};
        engine.push(
            [&]() -> Task<> {
                const auto late = [&]() -> Task<int> {
                    co_await engine.ready(input);
                    co_return co_await failing("first", started);
                };
                co_await all(value_of(1), late(), failing("second", started));
            },
            {write(output)});
        spin_until([&] { return !engine.wait_for(output, 0s) && started == 1; });
        gate.open();
        const std::string text = message_of([&] { engine.wait(output); });
        CHECK(contains(text, "first"));
        CHECK_FALSE(contains(text, "second"));
        CHECK(started == 2);
    }
    SECTION("awaiting poison throws, and counts as seeing it") {
        engine.push(throws("no data"), {write(input)});
        std::string message;
        run(engine, [&]() -> Task<> {
            try {
                co_await engine.ready(input);
            } catch (const OpError& error) {
                message = error.what();
            }
        });
        CHECK(contains(message, "no data"));
    }
    SECTION("a coroutine on poison is skipped, unless it is always run") {
        engine.push(throws("no data"), {write(input)});
        engine.push([&] { return failing("never", started); }, {read(input), write(output)});
        bool has_error = false;
        engine.push(
            [&](Context& context) -> Task<> {
                const Var own = engine.var();
                engine.push(nothing, {write(own)});
                co_await engine.ready(own);
                has_error = context.error() != nullptr;
            },
            {read(output)}, {.always = true});
        CHECK(contains(message_of([&] { engine.wait_all(); }), "no data"));
        CHECK(started == 0);
        CHECK(has_error);
    }
    SECTION("a body that throws before it has a task, or returns an empty one") {
        engine.push([]() -> Task<> { throw std::runtime_error{"early"}; }, {write(input)});
        engine.push([] { return Task<int>{}; }, {write(output)});
        CHECK(contains(message_of([&] { engine.wait(input); }), "early"));
        CHECK(fails_with<std::logic_error>([&] { engine.wait(output); }));
    }
    SECTION("a task is awaited once") {
        engine.push([]() -> Task<> {
            Task<int> task = value_of(1);
            co_await task;
            co_await task;
        });
        CHECK(contains(message_of([&] { engine.wait_all(); }), "has been awaited"));
    }
}

TEST_CASE("rule 12: awaits take part in deadlocks, and in explain", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var("a");
    const Var b = engine.var("b");

    SECTION("its own variable") {
        engine.push([&]() -> Task<> { co_await engine.ready(a); }, {write(a)});
        CHECK(fails_with<Deadlock>([&] { engine.wait(a); }));
    }
    SECTION("its own group") {
        const Group group = engine.group();
        engine.push([&] { return group.ready(); }, {}, {.group = group});
        CHECK(fails_with<Deadlock>([&] { group.wait(); }));
    }
    SECTION("a blocking wait closes a cycle through a suspended task") {
        engine.push(
            [&]() -> Task<> {
                engine.push([&] { engine.wait(a); }, {write(b)}, {.name = "inner"});
                co_await engine.ready(b);
            },
            {write(a)}, {.name = "outer"});
        const std::string text = message_of([&] { engine.wait(a); });
        CHECK(contains(text, "could never return"));
        CHECK(contains(text, "\"inner\""));
    }
    SECTION("explain follows the await") {
        Gate gate{engine, {write(a)}, {.name = "download"}};
        engine.push([&] { return engine.ready(a); }, {write(b)}, {.name = "parse"});
        await_suspension(engine, b);
        const std::string text = engine.explain(b);
        CHECK(contains(text, "is suspended, and awaits \"a\""));
        CHECK(contains(text, "\"download\""));
    }
}

TEST_CASE("rule 5: a task keeps its floating-point modes, and a child's do not reach it", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    std::atomic<int> wrong{0};
    const auto expect = [&](int mode) { wrong += std::fegetround() != mode ? 1 : 0; };
    const auto suspend = [&]() -> Task<> {
        const Var var = engine.var();
        engine.push([] { std::fesetround(FE_TONEAREST); }, {write(var)});
        co_await engine.ready(var);
    };
    const auto child = [&]() -> Task<> {
        expect(FE_DOWNWARD);
        std::fesetround(FE_TOWARDZERO);
        co_await suspend();
        expect(FE_TOWARDZERO);
    };
    std::fesetround(FE_UPWARD);
    for (int index = 0; index < 50; ++index) {
        engine.push([&]() -> Task<> {
            co_await suspend();
            expect(FE_UPWARD);
            std::fesetround(FE_DOWNWARD);
            co_await all(child(), child(), child());
            expect(FE_DOWNWARD);
        });
    }
    std::fesetround(FE_TONEAREST);
    engine.wait_all();
    CHECK(wrong == 0);
    CHECK(std::fegetround() == FE_TONEAREST);
}

TEST_CASE("scratch memory, resources and groups stay with a suspended task", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Resource one = engine.resource(1);
    const Group group = engine.group();
    std::atomic<int> wrong{0};
    std::atomic<int> nested{0};
    int inside = 0;
    for (int index = 0; index < 40; ++index) {
        engine.push(
            [&, index](Context& context) -> Task<> {
                wrong += ++inside != 1 ? 1 : 0;
                const std::span<std::byte> memory = context.scratch(64);
                std::ranges::fill(memory, std::byte(index));
                const Var var = engine.var();
                engine.push([](Context& other) { std::ranges::fill(other.scratch(64), std::byte{255}); }, {write(var)});
                co_await engine.ready(var);
                wrong += std::ranges::count(memory, std::byte(index)) != 64 ? 1 : 0;
                engine.push([&] { ++nested; });
                --inside;
            },
            {},
            {.priority = index % 3 - 1,
             .group = group,
             .resources = {one},
             .lane = index % 2 == 0 ? Lane::blocking : Lane::compute});
    }
    group.wait();
    CHECK(wrong == 0);
    CHECK(nested == 40);
}

TEST_CASE("a forked task may block, and run a parallel loop", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    std::atomic<long> sum{0};
    run(engine, [&]() -> Task<> {
        const auto leaf = [&]() -> Task<> {
            const Var var = engine.var();
            engine.push([&]() -> Task<> { sum += co_await fibonacci(8); }, {write(var)});
            engine.wait(var);
            parallel_for(0, 100, [&](std::size_t) { ++sum; });
            co_return;
        };
        co_await all(leaf(), leaf(), leaf(), leaf(), leaf());
    });
    CHECK(sum == 5 * (21 + 100));
}

TEST_CASE("a task that sleeps in a wait leaves its siblings to other threads, however deep it is", "[tasks][cpu]") {
    Engine engine{Options{.workers = 1}};
    const Var input = engine.var();
    Gate gate{engine, {write(input)}};
    bool arrived = false;
    const auto sleeper = [&]() -> Task<> {
        arrived = engine.wait_for(input, 10s);
        co_return;
    };
    const auto opener = [&]() -> Task<> {
        gate.open();
        co_return;
    };
    const auto both = [&]() -> Task<> { co_await all(sleeper(), opener()); };
    run(engine, [&] { return under_forks(40, both()); });
    CHECK(arrived);
}

TEST_CASE("a task that a std::function discards is reported", "[tasks][cpu]") {
    Options options{.workers = 1};
    LogBook log{options};
    Engine engine{options};
    engine.push(std::function<void()>{[] { return value_of(1); }}, {}, {.name = "erased"});
    engine.wait_all();
    const std::string text = log.text();
    CHECK(contains(text, "\"erased\""));
    CHECK(contains(text, "never ran"));
}

TEST_CASE("rule 15: shutdown fails the Completion that a task awaits", "[tasks][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var input = engine.var();
    const Var output = engine.var();
    const Gate gate{engine, {write(input)}};
    engine.push([&] { return engine.ready(input); }, {write(output)});
    await_suspension(engine, output);
    engine.shutdown(0s);
    CHECK(contains(message_of([&] { engine.wait(output); }), "shut down"));
}

}  // namespace rwflow::test
