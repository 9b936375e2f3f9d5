// Rules 11 and 12.
#include <functional>
#include <latch>

#include "tests/conformance/spread_engine.hpp"

namespace rwflow::test {

TEST_CASE("rule 11: a wait covers the writers; for a write, the readers too", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var(), b = engine.var();
    Gate writer{engine, {write(a)}};
    Gate reader{engine, {read(a)}};
    CHECK_FALSE(engine.wait_for(a, 1ms));
    writer.open();
    CHECK(engine.wait_for(a, std::chrono::hours::max()));
    CHECK_FALSE(engine.wait_for(write(a), 1ms));
    CHECK_FALSE(engine.wait_all_for(-1s));

    engine.push(nothing, {read(a), write(b)});  // The wait that gave up does not hold it back.
    engine.wait(b);
    reader.open();
    CHECK(engine.wait_for(write(a), 1h));
    CHECK(engine.wait_all_for(1h));
}

TEST_CASE("rule 11: after a wait has timed out, the next covers what was pushed in between", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    const auto mode = GENERATE(AccessMode::read, AccessMode::write);
    Engine engine{options};
    const Var a = engine.var();
    Gate first{engine, {write(a)}};
    CHECK_FALSE(engine.wait_for(Access{a, mode}, 0s));
    CHECK_FALSE(engine.wait_all_for(0s));
    Gate second{engine, {mode == AccessMode::read ? write(a) : read(a)}};
    const std::jthread opener{[&] { first.open(); }};
    CHECK_FALSE(engine.wait_for(Access{a, mode}, 5ms));
    CHECK_FALSE(engine.wait_all_for(5ms));
}

TEST_CASE("rule 11: wait_all covers what earlier operations push", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    std::atomic<int> leaves{0};
    const std::function<void(int)> spread = [&](int depth) {
        leaves += depth == 0 ? 1 : 0;
        for (int i = 0; i < 2 && depth > 0; ++i) {
            engine.push([&, depth] { spread(depth - 1); });
        }
    };
    spread(10);
    engine.wait_all();
    CHECK(leaves == 1024);
}

TEST_CASE("rule 11: waits return beside work that never ends", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    const int priority = GENERATE(0, 5);
    options.max_pending_ops = 256;  // Each wait covers the backlog, so a longer one only takes longer.
    Engine engine{options};
    const Var busy = engine.var();
    std::atomic<bool> stop{false};
    std::atomic<int> runs{0};
    const std::jthread pusher{[&] {
        while (!stop) {
            engine.push([&] { ++runs; }, {write(busy)}, {.priority = priority});
        }
    }};
    spin_until([&] { return runs > 100; });
    for (int round = -2; round < 3; ++round) {
        bool ran = false;
        engine.push([&] { ran = true; }, {}, {.priority = round});
        engine.wait_all();
        CHECK(ran);
    }
    stop = true;
    engine.wait(busy);
}

TEST_CASE("rule 11: an operation that pushes itself again starves nothing", "[waits]") {
    const int priority = GENERATE(0, 5);
    std::atomic<bool> stop{false};
    std::function<void()> again;
    Engine engine{Options{.workers = 1}};
    again = [&] {
        if (!stop) {
            engine.push([&] { again(); }, {}, {.priority = priority});
        }
    };
    const Var a = engine.var();
    engine.push([&] { engine.push(nothing, {write(a)}), again(); }, {write(a)});
    for (const int other : {0, -1, 1}) {
        engine.push(nothing, {write(a)}, {.priority = other});
        engine.wait(a);
    }
    stop = true;
    engine.wait_all();
    CHECK(a.version() == 5);
}

TEST_CASE("rule 11: a priority that a busy worker made ready is not starved by another's", "[waits][cpu]") {
    const int priority = GENERATE(-1, 1, 5);
    std::atomic<bool> stop{false};
    std::latch both_in{2};
    std::function<void()> again;
    Engine engine{Options{.workers = 2}};
    again = [&] {
        if (!stop) {
            engine.push([&] { again(); }, {}, {.priority = 5});
        }
    };
    engine.push([&] { both_in.arrive_and_wait(), again(); });
    engine.push([&] {
        both_in.arrive_and_wait();
        engine.push([&] { stop = true; }, {}, {.priority = priority});
        spin_until([&] { return stop.load(); });
    });
    CHECK(engine.wait_all_for(15s));
    stop = true;
}

TEST_CASE("rule 11: on_ready is a wait with a callback", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    int value = 0;
    std::vector<std::string> seen;
    const auto look = [&](const std::exception_ptr& error) {
        seen.push_back(error ? message_of([&] { std::rethrow_exception(error); }) : std::to_string(value));
    };
    engine.push([&] { value = 1; }, {write(a)});
    engine.on_ready(a, look);
    engine.push(throws("bad"), {write(a)});
    engine.on_ready(overwrite(a), look);
    CHECK_NOTHROW(engine.wait_all());  // The callback has seen it.
    REQUIRE(seen.size() == 2);
    CHECK(seen[0] == "1");
    CHECK(contains(seen[1], "bad"));
    CHECK_THROWS_AS(engine.wait(a), OpError);

    const Var b = engine.var();
    engine.on_ready(write(b), [](const std::exception_ptr&) { throw std::runtime_error{"in the callback"}; });
    CHECK_NOTHROW(engine.wait(b));
    CHECK(contains(message_of([&] { engine.wait_all(); }), "in the callback"));
}

TEST_CASE("rule 12: waits inside operations nest, on any number of workers", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    const PushOptions how = GENERATE(PushOptions{}, PushOptions{.priority = 1}, PushOptions{.lane = Lane::blocking});
    options.blocking_threads = 1;
    Engine engine{options};
    const std::function<int(int)> fibonacci = [&](int n) {
        if (n < 2) {
            return n;
        }
        const Var a = engine.var(), b = engine.var();
        int x = 0, y = 0;
        engine.push([&] { x = fibonacci(n - 1); }, {write(a)}, how);
        engine.push([&] { y = fibonacci(n - 2); }, {write(b)}, how);
        engine.wait(a);
        engine.wait(b);
        return x + y;
    };
    CHECK(fibonacci(10) == 55);
}

TEST_CASE("rule 12: a waiter runs its own child, whatever its priority, and needs no spare thread", "[waits][cpu]") {
    const int priority = GENERATE(-1, 0, 1);
    std::atomic<int> threads{0};
    Engine engine{Options{.workers = 1, .on_worker_start = [&](int) { ++threads; }}};
    for (int i = 0; i < 500; ++i) {
        engine.push([&] {
            const Var a = engine.var();
            engine.push(nothing, {write(a)}, {.priority = priority});
            engine.wait(a);
        });
    }
    engine.wait_all();
    CHECK(threads == 1);
}

TEST_CASE("rule 12: deep nesting does not overflow a small stack", "[waits]") {
    Engine engine{Options{.workers = 1, .stack_bytes = std::size_t{1} << 20}};
    const std::function<int(int)> descend = [&](int depth) {
        const Group group = engine.group();
        int below = 0;
        if (depth > 0) {
            engine.push([&] { below = descend(depth - 1); }, {}, {.group = group});
        }
        group.wait();
        return below + 1;
    };
    CHECK(descend(1000) == 1001);
}

TEST_CASE("rule 12: a waiter does not run unrelated work under itself", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    Gate gate{engine, {write(a)}};
    std::atomic<bool> nested{false};
    static thread_local bool waiting = false;
    engine.push([&] {
        engine.push([&] { nested = waiting, gate.open(); });
        waiting = true;
        engine.wait(a);
        waiting = false;
    });
    engine.wait_all();
    CHECK_FALSE(nested);
}

TEST_CASE("rule 12: a wait inside an operation gets errors and timeouts", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var(), slow = engine.var(), done = engine.var();
    const Gate gate{engine, {write(slow)}};
    bool in_time = true;
    engine.push(
        [&] {
            in_time = engine.wait_for(slow, 1ms);
            engine.push(throws("inner"), {write(a)});
            engine.wait(a);
        },
        {write(done)});
    CHECK(fails_with<OpError>([&] { engine.wait(done); }));
    CHECK_FALSE(in_time);
}

TEST_CASE("rule 12: a wait that depends on the waiting operation throws Deadlock", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var("a"), b = engine.var("b"), c = engine.var("c"), input = engine.var();
    const Group group = engine.group();
    std::vector<std::string> messages;
    const auto attempt = [&](auto&& wait) { messages.push_back(message_of<Deadlock>(wait)); };
    engine.push(
        [&] {
            engine.push(nothing, {read(a), write(b)}, {.name = "inner"});
            attempt([&] { engine.wait(b); });
            attempt([&] { engine.wait(a); });
            attempt([&] { engine.wait(c); });
            attempt([&] { engine.wait_for(a, 1h); });
            attempt([&] { engine.wait(write(input)); });
            attempt([&] { engine.wait_all(); });
            attempt([&] { group.wait(); });
            attempt([&] { engine.shutdown(1s); });
            engine.wait(input);
        },
        {write(a), commute(c), read(input)}, {.name = "outer", .group = group});
    engine.wait_all();
    REQUIRE(messages.size() == 8);
    for (const std::string& message : messages) {
        CHECK(contains(message, "\"outer\""));
    }
    CHECK(contains(messages[0], "waits for \"b\", and so for operation \"inner\""));
    CHECK(contains(messages[0], "comes after operation \"outer\""));
    CHECK(b.version() == 1);
}

TEST_CASE("rule 12: of two operations that wait for each other, one gets Deadlock", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var start = engine.var(), a = engine.var(), b = engine.var();
    std::atomic<int> deadlocks{0};
    const auto wait_for = [&](const Var& var) {
        return [&] { deadlocks += caught<Deadlock>([&] { engine.wait(var); }) ? 1 : 0; };
    };
    Gate gate{engine, {write(start)}};
    engine.push(wait_for(b), {read(start), write(a)});
    engine.push(wait_for(a), {read(start), write(b)});
    gate.open();
    engine.wait_all();
    CHECK(deadlocks == 1);
}

TEST_CASE("rule 12: a wait for what needs the waiter's own unit throws Deadlock", "[waits]") {
    ON_EVERY_EXECUTOR(options);
    const int units = GENERATE(1, 2);
    Engine engine{options};
    const Resource blas = engine.resource(units, "blas");
    const Var a = engine.var(), b = engine.var(), sum = engine.var("sum");
    std::string for_unit, for_turn;
    engine.push(
        [&] {
            engine.push(nothing, {write(a)}, {.resources = {blas}});
            for_unit = message_of<Deadlock>([&] { engine.wait(a); });
            engine.push(nothing, {commute(sum), write(b)});
            for_turn = message_of<Deadlock>([&] { engine.wait(b); });
        },
        {commute(sum)}, {.resources = {blas}});
    engine.wait_all();
    CHECK(contains(for_unit, "needs \"blas\", held by") == (units == 1));
    CHECK(for_unit.empty() == (units == 2));
    CHECK(contains(for_turn, engine.spreads() ? "could never return" : "needs \"sum\", held by"));
}

TEST_CASE("rule 12: holders that use up a resource together deadlock, though neither does alone", "[waits][cpu]") {
    Engine engine{Options{.workers = 2}};
    const Resource pair = engine.resource(2);
    std::latch both_hold{2};
    std::atomic<int> deadlocks{0};
    for (int i = 0; i < 2; ++i) {
        engine.push(
            [&] {
                both_hold.arrive_and_wait();
                const Var a = engine.var();
                engine.push(nothing, {write(a)}, {.resources = {pair}});
                deadlocks += caught<Deadlock>([&] { engine.wait(a); }) ? 1 : 0;
            },
            {}, {.resources = {pair}});
    }
    engine.wait_all();
    CHECK(deadlocks == 1);
}

TEST_CASE("rule 12: a timed wait goes on although its substitute is stuck in a body", "[waits]") {
    Engine engine{Options{.workers = 1}};
    const Var a = engine.var();
    std::latch timed_out{1};
    std::atomic<bool> started{false};
    engine.push([&] {
        engine.push([&] { started = true, timed_out.wait(); }, {write(a)});
        while (!engine.wait_for(a, 1ms) && !started) {
        }
        timed_out.count_down();
    });
    engine.wait_all();
    CHECK(a.version() == 1);
}

}  // namespace rwflow::test
