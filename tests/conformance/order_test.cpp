// Rules 1 to 5.
#include <algorithm>
#include <array>
#include <latch>
#include <numeric>

#include "tests/conformance/spread_engine.hpp"

namespace rwflow::test {

TEST_CASE("rule 1: the result is that of push order", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    int value = 0;
    std::vector<int> seen(2000, -1);
    for (int i = 0; i < 2000; ++i) {
        const PushOptions hint{.priority = i % 7 - 3};
        if (i % 50 == 0) {
            engine.push([&, i] { value = i; }, {write(a)}, hint);
        }
        engine.push([&, i] { seen[i] = value; }, {read(a)}, hint);
    }
    engine.wait_all();
    std::vector<int> expected(2000);
    std::generate(expected.begin(), expected.end(), [i = 0]() mutable { return i++ / 50 * 50; });
    CHECK(seen == expected);
}

TEST_CASE("rule 1: only conflicts are ordered", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var(), b = engine.var(), c = engine.var();
    Gate reader{engine, {read(a)}};
    engine.push(nothing, {read(a), write(b)});
    engine.push(nothing, {write(a), write(c)});
    engine.wait(b);
    CHECK_FALSE(engine.wait_for(c, 2ms));
    reader.open();
    engine.wait(c);
}

TEST_CASE("rule 1: readers of one version run at the same time", "[order][cpu]") {
    Engine engine{Options{.workers = 4}};
    const Var a = engine.var();
    std::latch all_running{4};
    Gate writer{engine, {write(a)}};
    for (int i = 0; i < 4; ++i) {
        engine.push([&] { all_running.arrive_and_wait(); }, {read(a)});
    }
    writer.open();
    engine.wait_all();
    CHECK(all_running.try_wait());
}

TEST_CASE("rule 1: of the ready operations, higher priorities start first", "[order][cpu]") {
    Engine engine{Options{.workers = 1}};
    const Var a = engine.var();
    std::latch pushed{1};
    std::vector<int> order;
    engine.push([&] { pushed.wait(); }, {write(a)});
    for (const int priority : {-1, 2, 0, -5, 9, 1}) {
        engine.push([&, priority] { order.push_back(priority); }, {read(a)}, {.priority = priority});
    }
    pushed.count_down();
    engine.wait_all();
    CHECK(order == std::vector{9, 2, 1, 0, -1, -5});
}

TEST_CASE("rule 1: a free worker starts the highest priority, whichever thread made it ready", "[order][cpu]") {
    Engine engine{Options{.workers = 3}};
    std::latch all_busy{4}, pushed{4}, all_ran{8};
    std::vector<int> order;
    const auto push_two = [&](int priority) {
        all_busy.arrive_and_wait();
        for (const int each : {priority, -priority}) {
            engine.push([&, each] { order.push_back(each), all_ran.count_down(); }, {}, {.priority = each});
        }
        pushed.arrive_and_wait();
    };
    engine.push([&] { push_two(2); });
    engine.push([&] { push_two(4), all_ran.wait(); });
    engine.push([&] { push_two(1), all_ran.wait(); });
    push_two(3);
    engine.wait_all();
    CHECK(order == std::vector{4, 3, 2, 1, -1, -2, -3, -4});
}

TEST_CASE("rule 2: concurrent pushes take effect in one order on all their variables", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var(), b = engine.var();
    std::vector<int> on_a, on_b;
    {
        std::vector<std::jthread> pushers;
        pushers.reserve(4);
        for (int thread = 0; thread < 4; ++thread) {
            pushers.emplace_back([&, thread] {
                for (int i = 0; i < 500; ++i) {
                    const auto body = [&, id = thread * 500 + i] { on_a.push_back(id), on_b.push_back(id); };
                    engine.push(body, {write(thread % 2 == 0 ? a : b), write(thread % 2 == 0 ? b : a)});
                }
            });
        }
    }
    engine.wait_all();
    CHECK(on_a.size() == 2000);
    CHECK(on_a == on_b);
    std::stable_sort(on_a.begin(), on_a.end(), [](int x, int y) { return x / 500 < y / 500; });
    CHECK(std::is_sorted(on_a.begin(), on_a.end()));
}

TEST_CASE("rule 2: what an operation pushes comes after it", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    std::string order;
    engine.push(
        [&] {
            engine.push([&] { order += "child"; }, {write(a)});
            order += "parent ";
        },
        {write(a)});
    engine.wait_all();
    CHECK(order == "parent child");
}

TEST_CASE("rule 3: commutes swap, run one at a time, and keep their place among other accesses", "[order][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var sum = engine.var(), input = engine.var(), done = engine.var();
    int total = 0, before = -1, after = -1;
    Crowd crowd;
    engine.push([&] { before = total; }, {read(sum)});
    Gate late{engine, {write(input)}};
    engine.push([&] { total += 1000; }, {read(input), commute(sum)});
    for (int i = 0; i < 200; ++i) {
        engine.push([&] { crowd.visit(), ++total; }, {commute(sum), read(done)});
    }
    engine.push([&] { after = total; }, {read(sum)});

    engine.wait(write(done));
    CHECK(total == 200);
    late.open();
    engine.wait_all();
    CHECK(before == 0);
    CHECK(after == 1200);
    CHECK(crowd.most == 1);
    CHECK(sum.version() == 201);
}

TEST_CASE("rule 3: a variable named twice counts once, and two different accesses count as write", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    engine.push(nothing, {read(a), read(a)});
    engine.push(nothing, {write(a), write(a), write(a), write(a), write(a), write(a)});
    engine.push(nothing, {commute(a), commute(a)});
    engine.push(nothing, {read(a), commute(a)});
    engine.wait(a);
    CHECK(a.version() == 3);

    engine.push(throws("bad"), {write(a)});
    engine.push(nothing, {overwrite(a), read(a)});  // As a write, it does not heal.
    CHECK_THROWS_AS(engine.wait(a), OpError);
    engine.push(nothing, {overwrite(a), overwrite(a)});
    CHECK_NOTHROW(engine.wait(a));
}

TEST_CASE("rule 3: the list may be empty, or long", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    std::vector<int> values(3000);
    std::vector<Var> vars;
    std::vector<Access> reads;
    for (int& value : values) {
        reads.push_back(read(vars.emplace_back(engine.var())));
        engine.push([&] { value = 1; }, {write(vars.back())});
    }
    int sum = 0;
    bool ran = false;
    engine.push([&] { sum = std::accumulate(values.begin(), values.end(), 0); }, reads);
    engine.push([&] { ran = true; }, {});
    engine.wait_all();
    CHECK(sum == 3000);
    CHECK(ran);
}

TEST_CASE("rule 4: an operation ends when its Completion is settled and its closure is destroyed", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    std::promise<Completion> handed;
    std::atomic<bool> destroyed{false};
    engine.push_async(
        [&, guard = on_destruction([&] { destroyed = true; })](Completion done) { handed.set_value(std::move(done)); },
        {write(a)});
    CHECK_FALSE(engine.wait_for(a, 2ms));
    Completion done = handed.get_future().get();
    CHECK_FALSE(destroyed);
    CHECK(a.version() == 0);

    const std::jthread other{[&] { done.finish(); }};
    engine.wait(a);
    CHECK(destroyed);
    CHECK(a.version() == 1);
}

TEST_CASE("rule 4: settling early does not end the operation before its body returns", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    std::uint64_t version_in_body = 9;
    engine.push_async(
        [&](Context&, Completion done) {
            done.finish();
            done.fail(std::make_exception_ptr(std::runtime_error{"too late"}));
            version_in_body = a.version();
        },
        {write(a)});
    CHECK_NOTHROW(engine.wait(a));
    CHECK(version_in_body == 0);
}

TEST_CASE("rule 4: a closure's constructor and destructor may push", "[order]") {
    struct Body {
        Engine* engine;
        std::atomic<int>* count;
        Body(Engine* owner, std::atomic<int>* counter) : engine{owner}, count{counter} {}
        Body(const Body& other) : engine{other.engine}, count{other.count} { add(); }
        Body& operator=(const Body&) = delete;
        ~Body() { add(); }
        void add() const {
            engine->push([counter = count] { ++*counter; });
        }
        void operator()() const {}
    };
    ON_EVERY_EXECUTOR(options);
    std::atomic<int> count{0};
    Engine engine{options};
    const Body body{&engine, &count};
    engine.push(body);
    engine.wait_all();
    CHECK(count == 2);
}

TEST_CASE("rule 4: the version counts writers however they end", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    CHECK(a.version() == 0);
    engine.push(nothing, {write(a)});
    engine.push(nothing, {read(a)});
    engine.push(throws("bad"), {write(a)});
    engine.push(nothing, {write(a)});
    engine.clear_error(a);
    engine.on_ready(write(a), [](const std::exception_ptr&) {});
    CHECK_THROWS_AS(engine.wait_all(), OpError);
    CHECK(a.version() == 3);
}

TEST_CASE("rule 5: push never throws the body's error", "[order]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    CHECK_NOTHROW(engine.push(throws("bad")));
    CHECK_THROWS_AS(engine.wait_all(), OpError);
}

TEST_CASE("rule 5: work makes progress though nobody waits", "[order]") {
    ON_EVERY_EXECUTOR(options);
    options.stall_interval = options.schedule == Schedule::seeded ? 5ms : 1h;
    LogBook log{options};
    Engine engine{options};
    const Var a = engine.var();
    std::promise<std::thread::id> runner;
    for (int i = 0; i < 100; ++i) {
        engine.push(nothing, {write(a)});
    }
    engine.push([&] { runner.set_value(std::this_thread::get_id()); }, {write(a)});

    // A pusher that is preempted for long enough has stalled too, and a seed then holds nothing back.
    const bool stalled_early = options.schedule == Schedule::seeded && !engine.reproducible();
    const bool on_pusher = runner.get_future().get() == std::this_thread::get_id();
    CHECK((on_pusher == (options.schedule == Schedule::serial) || stalled_early));
    CHECK(engine.reproducible() == (options.schedule == Schedule::serial));
    CHECK(contains(log.text(), "no longer reproduces") == (options.schedule == Schedule::seeded));
    engine.wait_all();
}

TEST_CASE("rule 5: a body whose wait ends does not race with a seeded caller", "[order]") {
    Engine engine{
        Options{.schedule = Schedule::seeded, .seed = GENERATE(as<unsigned>{}, 1, 2, 3), .stall_interval = 1h}};
    const Var slow = engine.var(), started = engine.var();
    std::atomic<bool> waiting{false}, resumed{false};
    Gate gate{engine, {write(slow)}};
    // A timed wait leaves the inner operation to a substitute, which stays in it after the outer one has ended.
    engine.push(
        [&] {
            engine.push([&] { waiting = true, engine.wait(slow), resumed = true; });
            const Var done = engine.var();
            while (!waiting) {
                engine.push(nothing, {write(done)});
                engine.wait_for(done, 1h);
            }
        },
        {write(started)});
    engine.wait(started);
    CHECK_FALSE(engine.wait_for(slow, 0s));
    gate.open();
    std::this_thread::sleep_for(5ms);
    CHECK_FALSE(resumed);
    engine.wait_all();
    CHECK(engine.reproducible());
}

TEST_CASE("rule 5: a seed gives one order, also with waits inside operations", "[order]") {
    const auto order_of = [](Schedule schedule, std::uint64_t seed) {
        Engine engine{Options{.schedule = schedule, .seed = seed, .stall_interval = 1h}};
        std::vector<int> order;
        const Var slow = engine.var();
        Gate gate{engine, {write(slow)}};
        for (int i = 0; i < 60; ++i) {
            engine.push([&, i] {
                order.push_back(i);
                if (i % 10 == 3 && schedule == Schedule::seeded) {
                    engine.push([&] { gate.open(); });
                    engine.wait(slow);
                    order.push_back(-i);
                }
            });
        }
        engine.push([&] { gate.open(); });
        engine.wait_all();
        CHECK(engine.reproducible());
        return order;
    };
    const auto serial = order_of(Schedule::serial, 0);
    CHECK(serial.size() == 60);
    CHECK(std::is_sorted(serial.begin(), serial.end()));
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
        const auto first = order_of(Schedule::seeded, seed);
        CHECK(first == order_of(Schedule::seeded, seed));
        CHECK(first != order_of(Schedule::seeded, seed + 1));
    }
}

}  // namespace rwflow::test
