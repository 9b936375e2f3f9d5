// What docs/reference/replay.md promises of captures and launches, on the CPU.
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <rwflow/explore.hpp>
#include <set>

#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

void work_for(std::chrono::microseconds time) {
    for (const auto end = std::chrono::steady_clock::now() + time; std::chrono::steady_clock::now() < end;) {
    }
}

/// The launches after this one are compiled.
void try_out(Engine& engine, const Replay& replay) {
    replay.launch();
    engine.wait_all();
}

}  // namespace

TEST_CASE("a capture runs nothing, and each launch is ordered like its pushes", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var("a"), b = engine.var("b");
    std::string text;
    std::vector<std::uint64_t> versions;
    const Replay replay = capture(engine, [&] {
        engine.push([&](Context& context) { text += std::to_string(context.launch()); }, {write(a)});
        engine.push([&] { versions.push_back(a.version()); }, {read(a), write(b)});
        engine.push([&, calls = std::make_unique<char>('a')] { text += (*calls)++; }, {write(a)});
    });
    engine.wait_all();
    CHECK((text.empty() && a.version() == 0));

    Gate gate{engine, {write(a)}};
    replay.launch();
    engine.push([&](Context& context) { text += context.launch() == 0 ? "-" : "?"; }, {write(a)});
    replay.launch();
    replay.launch();
    gate.open();
    engine.wait_all();
    CHECK(text == "0a-1b2c");
    CHECK(versions == std::vector<std::uint64_t>{2, 5, 7});
    CHECK((replay.statistics().operations == 3 && replay.statistics().launches == 3));
}

TEST_CASE("an error names the captured operation, its place and its path", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var("a"), b = engine.var("b"), c = engine.var("c");
    int unrelated = 0;
    bool told = false;
    const int line = __LINE__ + 2;
    const Replay replay = capture(engine, [&] {
        engine.push([](Context& context) { context.launch() == 3 ? throws("no data")() : void(); }, {overwrite(a)},
                    {.name = std::string{"load"}});
        engine.push(nothing, {read(a), overwrite(b)}, {.name = "forward"});
        engine.push([&] { ++unrelated; }, {write(c)});
        engine.push([&](Context& context) { told |= context.error() != nullptr; }, {read(b)}, {.always = true});
    });
    try_out(engine, replay);
    for (int launch = 1; launch < 4; ++launch) {
        replay.launch();
    }
    const auto error = caught([&] { engine.wait(write(b)); });
    REQUIRE(error);
    CHECK((error->operation() == "load" && std::abs(error->location().line - line) <= 1));
    CHECK(contains(error->what(), R"(path: "load" -> "a" -> "forward" -> "b")"));
    CHECK(told);
    replay.launch();
    engine.wait(b);
    engine.wait_all();
    CHECK((unrelated == 5 && b.version() == 5));
}

TEST_CASE("a capture refuses what cannot be repeated, and leaves nothing behind", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Var a = engine.var("a");
    const Buffer<int> x = storage.buffer<int>(1, "x");
    const Group group = engine.group();
    const Replay other = capture(engine, nothing);
    const std::vector<std::function<void()>> calls{[&] { engine.wait(a); },
                                                   [&] { engine.wait_all(); },
                                                   [&] { group.wait(); },
                                                   [&] { storage.wait(x); },
                                                   [&] { static_cast<void>(storage.host_read(x)); },
                                                   [&] { engine.clear_error(a); },
                                                   [&] { storage.clear_error(x); },
                                                   [&] { engine.on_ready(a, [](const std::exception_ptr&) {}); },
                                                   [&] { engine.push(nothing, {}, {.group = group}); },
                                                   [&] { other.launch(); },
                                                   [&] { static_cast<void>(capture(engine, nothing)); }};
    for (const auto& call : calls) {
        bool destroyed = false;
        const auto pushes = [&] {
            engine.push([kept = on_destruction([&] { destroyed = true; })] {}, {write(a)});
            call();
        };
        CHECK(contains(message_of<std::logic_error>([&] { static_cast<void>(capture(engine, pushes)); }), "capture"));
        CHECK(destroyed);
    }
    engine.push(nothing, {write(a)});
    engine.wait_all();
    CHECK(a.version() == 1);

    Engine foreign{options};
    CHECK_THROWS_AS(capture(foreign, [&] { foreign.push(nothing, {write(a)}); }), std::invalid_argument);
    CHECK_THROWS_AS(other.launch(foreign.group()), std::invalid_argument);
    CHECK_THROWS_AS(capture(engine, nothing, {.branches = -1}), std::invalid_argument);
    CHECK_THROWS_AS(Replay{}.launch(), std::invalid_argument);
}

TEST_CASE("other threads, and bodies of other engines, push as usual during a capture", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options}, other{options};
    const Var a = engine.var(), b = other.var();
    Gate gate{other, {write(b)}};
    other.push([&] { engine.push(nothing, {write(a)}); }, {write(b)});
    const Replay replay = capture(engine, [&] {
        std::thread{[&] { engine.push(nothing, {write(a)}); }}.join();
        gate.open();
        other.wait_all();
    });
    engine.wait_all();
    CHECK((a.version() == 2 && replay.statistics().operations == 0));
}

TEST_CASE("a capture takes the pushes of a parallel_for, also inside a body", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    std::string text;
    Replay replay;
    engine.push([&] {
        replay = capture(engine, [&] {
            parallel_for(0, 8, [&](std::size_t index) {
                engine.push([&text, index] { text += std::to_string(index); }, {write(a)});
            });
        });
    });
    engine.wait_all();
    CHECK(text.empty());
    replay.launch();
    replay.launch();
    engine.wait_all();
    CHECK(text == "0123456701234567");
}

TEST_CASE("a launch may settle a Completion that another of its operations follows", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var("a"), b = engine.var("b"), c = engine.var("c");
    std::optional<Gate> gate;
    const Replay replay = capture(engine, [&] {
        engine.push(nothing, {read(b), write(c)});
        engine.push([&] { gate->open(); }, {write(engine.var())});
    });
    for (int launch = 0; launch < 4; ++launch) {
        gate.emplace(engine, std::array{write(a)});
        engine.push(nothing, {read(a), write(b)});
        replay.launch();
        const bool ended = engine.wait_all_for(30s);
        gate->open();
        REQUIRE(ended);
    }
    CHECK(c.version() == 4);
}

TEST_CASE("a host guard holds up only those operations of a launch that follow it", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> x = storage.buffer<int>(1, "x"), y = storage.buffer<int>(1, "y");
    const auto set = [](Context& context, View<int> out) { out[0] = static_cast<int>(context.launch()); };
    const Replay replay = capture(engine, [&] {
        storage.push(set, overwrite(x));
        storage.push(set, overwrite(y));
    });
    try_out(engine, replay);
    const auto held = storage.host_read(x);
    replay.launch();
    CHECK((storage.host_read(y)[0] == 1 && held[0] == 0));
}

TEST_CASE("a launch is one record again once no Completion lies before it", "[replay]") {
    Engine engine{{.workers = 2}};
    const Var a = engine.var(), unrelated = engine.var();
    const Replay replay = capture(engine, [&] {
        engine.push(nothing, {write(a)});
        engine.push(nothing, {write(a)});
    });
    const auto records_of_a_launch = [&] {
        const std::uint64_t before = engine.counters().pushed;
        replay.launch();
        return engine.counters().pushed - before;
    };
    try_out(engine, replay);
    Gate gate{engine, {write(a)}};
    CHECK(records_of_a_launch() == 2);
    gate.open();
    engine.wait_all();
    std::latch held{1};
    engine.push([&] { held.wait(); }, {write(a)});
    CHECK(records_of_a_launch() == 1);
    held.count_down();
    engine.wait_all();
    const Gate elsewhere{engine, {write(unrelated)}};
    CHECK((records_of_a_launch() == 1 && records_of_a_launch() == 1));
}

TEST_CASE("a replay may be dropped while it runs, and may outlive its engine", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    std::atomic<int> calls{0}, calls_at_destruction{-1};
    Replay survivor;
    {
        Engine engine{options};
        const Var a = engine.var();
        const auto pushes = [&] {
            engine.push([&, kept = on_destruction([&] { calls_at_destruction = calls.load(); })] { ++calls; },
                        {write(a)});
            engine.push([&] { ++calls; }, {write(a), write(engine.var())});
        };
        Gate gate{engine, {write(a)}};
        {
            const Replay dropped = capture(engine, pushes);
            dropped.launch();
            dropped.launch();
        }
        CHECK(calls_at_destruction == -1);
        gate.open();
        engine.wait_all();
        CHECK(calls_at_destruction == 4);
        survivor = capture(engine, pushes);
        survivor.launch();
    }
    CHECK_THROWS_AS(survivor.launch(), std::logic_error);
    survivor = {};
    CHECK(calls_at_destruction == 6);
}

TEST_CASE("launches from several threads and from bodies take turns", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    options.max_pending_ops = 16;
    Engine engine{options};
    const Var a = engine.var();
    std::vector<std::uint64_t> seen, expected;
    Crowd readers;
    const auto note = [&](Context& context) { seen.push_back(context.launch()); };
    const Replay replay = capture(engine, [&] {
        engine.push(note, {write(a)});
        engine.push(note, {write(a)});
        engine.push(note, {write(a)}, {.lane = Lane::blocking});
        engine.push([&] { readers.visit(); });
    });
    try_out(engine, replay);
    {
        std::vector<std::jthread> threads;
        while (threads.size() < 3) {
            threads.emplace_back([&] {
                for (int round = 0; round < 20; ++round) {
                    replay.launch();
                    engine.push([&] { replay.launch(); });
                }
            });
        }
    }
    engine.wait_all();
    for (std::uint64_t launch = 0; launch < 121; ++launch) {
        expected.insert(expected.end(), 3, launch);
    }
    CHECK(seen == expected);
    CHECK(readers.most == 1);
}

TEST_CASE("a launch joins a group, and so does what its bodies push", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var(), inner = engine.var();
    const Group group = engine.group("request");
    int late = 0;
    const Replay replay = capture(engine, [&] {
        engine.push([&] { engine.push(nothing, {write(inner)}); }, {write(a)});
        engine.push([&](Context& context) { context.launch() == 3 ? group.cancel() : void(); }, {write(a)});
        engine.push([&] { ++late; }, {write(a)});
    });
    for (int launch = 0; launch < 3; ++launch) {
        replay.launch(group);
        group.wait();
    }
    CHECK((inner.version() == 3 && late == 3));
    replay.launch(group);
    CHECK(fails_with<Cancelled>([&] { engine.wait(a); }));
    CHECK(late == 3);
    static_cast<void>(caught([&] { group.wait(); }));
}

TEST_CASE("a body of a replay that waits for itself gets Deadlock", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    const Replay replay = capture(engine, [&] {
        engine.push([&] { engine.wait(a); }, {write(a)});
        engine.push(nothing, {write(a)});
    });
    replay.launch();
    CHECK(fails_with<Deadlock>([&] { engine.wait(a); }));
}

TEST_CASE("a wait for a compiled launch that follows the waiter names that cause", "[replay]") {
    Engine engine{{.workers = 2}};
    const Var a = engine.var("a");
    const Var b = engine.var("b");
    const Replay replay = capture(engine, [&] {
        engine.push(nothing, {write(a)});
        engine.push(nothing, {write(b)});
    });
    replay.launch();
    engine.wait_all();
    std::latch launched{1};
    engine.push(
        [&] {
            launched.wait();
            engine.wait(b);
        },
        {write(a)});
    replay.launch();
    launched.count_down();
    CHECK(contains(message_of<OpError>([&] { engine.wait_all(); }), "a launch, which starts only after all earlier"));
}

TEST_CASE("a body may wait for what other operations of its replay write", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> x = storage.buffer<int>(1, "x");
    const Var turn = engine.var();
    const Group group = engine.group();
    const auto read_x = [&] { return storage.host_read(x)[0]; };
    std::function<int()> look = read_x;
    SECTION("by a guard") {}
    SECTION("in a loop") {
        look = [&] {
            int value = 0;
            parallel_for(0, 2, [&](std::size_t index) { index == 1 ? void(value = read_x()) : void(); });
            return value;
        };
    }
    SECTION("through a push of its own") {
        look = [&] {
            int value = 0;
            storage.push(
                {.group = group}, [&](View<const int> in) { value = in[0]; }, read(x));
            group.wait();
            return value;
        };
    }
    std::vector<int> seen;
    const Replay replay = capture(engine, [&] {
        storage.push([](Context& context, View<int> out) { out[0] = static_cast<int>(context.launch()); },
                     overwrite(x));
        engine.push([&] { seen.push_back(look()); }, {write(turn)});
    });
    for (int launch = 0; launch < 4; ++launch) {
        replay.launch();
        engine.wait_all();
    }
    CHECK(seen == std::vector{0, 1, 2, 3});
    CHECK(replay.statistics().compiled_operations == 0);
}

TEST_CASE("launches that are pushed before a body's first wait let it wait too", "[replay]") {
    Engine engine{{.workers = 2}};
    const Var a = engine.var(), b = engine.var();
    std::latch launched{1};
    const Replay replay = capture(engine, [&] {
        engine.push(nothing, {write(a)});
        engine.push([&] { launched.wait(), engine.wait(a); }, {write(b)});
    });
    for (int launch = 0; launch < 4; ++launch) {
        replay.launch();
    }
    launched.count_down();
    CHECK_NOTHROW(engine.wait_all());
}

TEST_CASE("a first wait in a compiled launch is refused with its cause, and later ones work", "[replay]") {
    Engine engine{{.workers = 2}};
    const Var a = engine.var(), b = engine.var();
    const Replay replay = capture(engine, [&] {
        engine.push(nothing, {write(a)});
        engine.push([&](Context& context) { context.launch() != 0 ? engine.wait(a) : void(); }, {overwrite(b)});
    });
    try_out(engine, replay);
    CHECK(contains(message_of<OpError>([&] { try_out(engine, replay); }), "No body of this replay had waited"));
    CHECK_NOTHROW(try_out(engine, replay));
}

TEST_CASE("redundant edges go, and small operations are fused", "[replay]") {
    Engine engine{{.workers = 2}};
    const Var a = engine.var(), b = engine.var(), c = engine.var();
    std::set<const std::byte*> scratch;
    const auto use_scratch = [&](Context& context) { scratch.insert(context.scratch(1 << 16).data()); };
    const Replay replay = capture(engine, [&] {
        for (int round = 0; round < 100; ++round) {
            engine.push(use_scratch, {write(a), write(c)});
            engine.push(use_scratch, {read(a), write(b)});
            engine.push(use_scratch, {read(a), read(b), write(c)});
        }
    });
    const ReplayStatistics before = replay.statistics();
    CHECK((before.compiled_operations == 300 && before.edges == 299 && before.redundant_edges >= 100));
    CHECK(before.bundles < 10);
    try_out(engine, replay);
    for (int launch = 0; launch < 4; ++launch) {
        replay.launch();
    }
    engine.wait_all();
    CHECK(replay.statistics().bundles < 150);  // Only an operation that took 0.5 ms twice can stay alone.
    CHECK(scratch.size() <= 2);
}

TEST_CASE("long operations run side by side, launch after launch", "[replay]") {
    Engine engine{{.workers = 2}};
    std::atomic<std::uint64_t> arrived{0};
    const auto meet = [&](Context& context) {
        ++arrived;
        spin_until([&] { return arrived >= 2 * (context.launch() + 1); });
        work_for(100us);
    };
    const Replay replay = capture(engine, [&] {
        engine.push(meet);
        engine.push(meet);
    });
    replay.launch();
    REQUIRE(engine.wait_all_for(120s));
    for (int launch = 0; launch < 5; ++launch) {
        replay.launch();
    }
    CHECK(engine.wait_all_for(120s));
}

TEST_CASE("the longest measured path starts first", "[replay]") {
    Engine engine{{.workers = 2}};
    std::latch held{1}, holding{1};
    engine.push([&] { holding.count_down(), held.wait(); });  // So that one worker decides the order.
    holding.wait();
    const Var a = engine.var(), b = engine.var();
    std::string text;
    const auto task = [&](char name, std::chrono::microseconds time) {
        return [&text, name, time] { text += name, work_for(time); };
    };
    // It outlasts all that has come before its first measured call, however long a busy machine has made that.
    auto longest = [&, start = std::chrono::steady_clock::now(), time = 0us](Context& context) mutable {
        if (context.launch() == 1) {
            time = 2 * std::chrono::ceil<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
        }
        task('M', time)();
    };
    const Replay replay = capture(engine, [&] {
        engine.push(task('s', 1000us), {write(a)});
        engine.push(task('t', 1000us), {write(a)});
        engine.push(task('L', 0us), {write(b)});
        engine.push(longest, {write(b)});
    });
    replay.launch();
    engine.wait(a), engine.wait(b);
    text.clear();
    for (int launch = 0; launch < 3; ++launch) {
        replay.launch();
    }
    engine.wait(a);
    held.count_down();
    engine.wait_all();
    CHECK(text.starts_with("s"));
    CHECK(text.ends_with("LMst"));
}

TEST_CASE("a replay is measured again when its operations have grown", "[replay]") {
    Engine engine{{.workers = 2}};
    std::chrono::microseconds time{0};
    const Replay replay = capture(engine, [&] {
        for (int index = 0; index < 4; ++index) {
            engine.push([&] { work_for(time); });
        }
    });
    try_out(engine, replay);
    for (int launch = 0; launch < 10; ++launch) {
        replay.launch();
    }
    engine.wait_all();
    time = 2000us;
    // A planner that was pre-empted waits a hundred times as long before it plans again.
    for (const auto end = std::chrono::steady_clock::now() + 200s;
         replay.statistics().bundles != 4 && std::chrono::steady_clock::now() < end;) {
        replay.launch();
        engine.wait_all();
    }
    CHECK(replay.statistics().bundles == 4);
}

TEST_CASE("explore finds a missing dependency inside a replay", "[replay]") {
    const bool declared = GENERATE(false, true);
    const Exploration found = explore(
        [&] {
            Engine engine;
            const Var a = engine.var("a"), b = engine.var("b");
            int x = 0, y = 0;
            const Replay replay = capture(engine, [&] {
                engine.push([&] { ++x; }, {write(a)}, {.name = "produce"});
                engine.push([&] { y += x; }, {declared ? read(a) : write(b), write(b)}, {.name = "consume"});
            });
            for (int launch = 0; launch < 3; ++launch) {
                replay.launch();
            }
            engine.wait_all();
            return std::to_string(y);
        },
        {.runs = 16});
    INFO(found.report);
    std::set<std::string> names;
    for (const Exploration::Party& party : found.pair) {
        names.insert(party.name);
    }
    CHECK(found.deterministic() == declared);
    CHECK(names == (declared ? std::set<std::string>{} : std::set<std::string>{"produce", "consume"}));
}

TEST_CASE("hooks, and so traces, see each operation of each launch", "[replay]") {
    std::string seen;
    Engine engine{{.workers = 2, .on_operation_start = [&](const OperationInfo& info) { seen += info.name; }}};
    const Var a = engine.var();
    const Replay replay = capture(engine, [&] {
        engine.push(nothing, {write(a)}, {.name = "x"});
        engine.push(nothing, {write(a)}, {.name = "y"});
    });
    replay.launch();
    replay.launch();
    engine.wait_all();
    CHECK(seen == "xyxy");
}

TEST_CASE("explain names a launch that is running", "[replay]") {
    Engine engine{{.workers = 2}};
    const Var a = engine.var();
    std::string text;
    const auto pushes = [&] {
        engine.push([&] { text = engine.explain(a); }, {write(a)});
        engine.push(nothing, {write(a)});
    };
    const Replay replay = capture(engine, pushes, {.name = "step"});
    try_out(engine, replay);
    try_out(engine, replay);
    CHECK((contains(text, "\"step\"") && contains(text, "has been running")));
}

TEST_CASE("a launcher that runs too far ahead waits", "[replay]") {
    Engine engine{{.workers = 1, .max_pending_ops = 8, .stall_interval = 1h}};
    const Var a = engine.var();
    std::atomic<std::uint64_t> launched{0};
    std::uint64_t most_ahead = 0;
    const Replay replay = capture(engine, [&] {
        engine.push([] { work_for(50us); }, {write(a)});
        engine.push([&](Context& context) { most_ahead = std::max(most_ahead, launched - context.launch()); },
                    {write(a)});
    });
    try_out(engine, replay);
    for (launched = 1; launched++ < 200;) {
        replay.launch();
    }
    engine.wait_all();
    CHECK(most_ahead <= 16);
}

#ifndef __SANITIZE_THREAD__  // It cannot start threads in the child of a process that has some.
TEST_CASE("in a forked child, an unfinished launch poisons its outputs, and the replay still works", "[replay]") {
    Options options{.workers = 2};
    const StartedThreads threads{options};
    Engine engine{options};
    threads.wait();
    const Var a = engine.var(), b = engine.var();
    std::atomic<bool> started{false}, open{true};
    const Replay replay = capture(engine, [&] {
        engine.push([&] { started = true, spin_until([&] { return open.load(); }); }, {overwrite(a)});
        engine.push(nothing, {overwrite(b)});
        engine.push(nothing, {write(a), read(b)});
    });
    try_out(engine, replay);
    started = open = false;
    replay.launch();
    spin_until([&] { return started.load(); });
    const pid_t child = fork();
    open = true;
    if (child == 0) {
        const bool poisoned = fails_with<Abandoned>([&] { engine.wait(a); }) && a.version() == 4;
        replay.launch();
        _exit(poisoned && !caught([&] { engine.wait(a); }) && a.version() == 6 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
    engine.wait_all();
}
#endif

}  // namespace rwflow::test
