// Rules 10 and 12 with many waits and many groups: the threads that they take, and what their errors say.
#include <deque>
#include <functional>

#include "tests/conformance/spread_engine.hpp"

namespace rwflow::test {
namespace {

constexpr int many_waiters = 300;
constexpr int few_threads = 180;

/// Counts the threads that an engine starts. With it, no stall lets more bodies in.
struct ThreadCount {
    explicit ThreadCount(Options& options) {
        options.on_worker_start = [this](int) { ++started; };
        options.stall_interval = 1h;
    }
    std::atomic<int> started{0};
};

/// Pushes `count` operations from one body, so that the serial executor does not run them on the test's thread.
template <class Push>
void push_from_body(Engine& engine, int count, Push push) {
    engine.push([count, push] {
        for (int index = 0; index < count; ++index) {
            push(index);
        }
    });
}

}  // namespace

TEST_CASE("rule 12: bodies that wait for a Completion take few threads, and let other work by", "[nesting][cpu]") {
    ON_EVERY_EXECUTOR(options);
    const Lane lane = GENERATE(Lane::compute, Lane::blocking);
    const ThreadCount threads{options};
    Engine engine{options};
    const Var awaited = engine.var();
    Gate gate{engine, {write(awaited)}};
    std::atomic<int> done{0};
    push_from_body(engine, many_waiters + 1, [&](int index) {
        if (index < many_waiters) {
            engine.push([&] { engine.wait(awaited), ++done; }, {}, {.lane = lane});
        } else {
            engine.push([&] { gate.open(); }, {}, {.priority = -1, .lane = lane});
        }
    });
    engine.wait_all();
    CHECK(done == many_waiters);
    CHECK(threads.started < few_threads);
}

TEST_CASE("rule 12: a body's wait for many bodies that wait takes few threads", "[nesting][cpu]") {
    Options options{.workers = 2};
    const ThreadCount threads{options};
    Engine engine{options};
    const Var awaited = engine.var();
    Gate gate{engine, {write(awaited)}};
    std::atomic<int> done{0};
    engine.push([&] {
        const Group children = engine.group();
        for (int index = 0; index < many_waiters; ++index) {
            engine.push([&] { engine.wait(awaited), ++done; }, {}, {.priority = 1, .group = children});
        }
        engine.push([&] { gate.open(); }, {}, {.priority = -1});
        children.wait();
    });
    engine.wait_all();
    CHECK(done == many_waiters);
    CHECK(threads.started < few_threads);
}

TEST_CASE("rule 12: a body that is held back starts if a wait needs it, without a stall", "[nesting][cpu]") {
    ON_EVERY_EXECUTOR(options);
    const bool directly = GENERATE(true, false);
    const ThreadCount threads{options};
    Engine engine{options};
    const Var first = engine.var(), second = engine.var();
    std::atomic<int> done{0};
    const auto push = [&](bool waits, detail::AccessList accesses) {
        engine.push([&, waits] { waits ? engine.wait(directly ? first : second) : void(), ++done; }, accesses);
    };
    push_from_body(engine, 1, [&](int) {
        const Var start = engine.var();
        const Gate all_pushed{engine, {write(start)}};
        for (int index = 0; index < many_waiters; ++index) {
            push(true, {read(start)});
        }
        push(false, {read(start), write(first)});
        push(false, {read(first), write(second)});
    });
    engine.wait_all();
    CHECK(done == many_waiters + 2);
    CHECK(threads.started < few_threads);
}

TEST_CASE("rule 12: a body that is held back starts if a wait outside needs it", "[nesting][cpu]") {
    Options options{.workers = 2};
    const ThreadCount threads{options};
    Engine engine{options};
    const Var gated = engine.var(), last = engine.var();
    Gate gate{engine, {write(gated)}};
    const auto push = [&](bool waits, detail::AccessList accesses) {
        engine.push([&, waits] { waits ? engine.wait(gated) : void(); }, accesses);
    };
    for (int index = 0; index < many_waiters; ++index) {
        push(true, {});
    }
    spin_until([&] { return threads.started >= 64; });
    push(false, {write(last)});
    CHECK(engine.wait_for(last, 60s));
    gate.open();
    engine.wait_all();
    CHECK(threads.started < few_threads);
}

TEST_CASE("rule 7: an error that has passed from another engine names only this engine's variables", "[nesting]") {
    Engine inner{Options{.workers = 1}}, outer{Options{.workers = 1}};
    const Var unrelated = inner.var("unrelated"), source = inner.var("source"), result = outer.var("result");
    inner.push(throws("no data"), {write(source), write(unrelated)});
    outer.push([&] { inner.wait(source); }, {write(result)});
    const std::string message = message_of([&] { outer.wait(result); });
    const std::string advice = message.substr(message.rfind("Fix the cause"));
    CHECK(advice.find("\"result\"") != std::string::npos);
    CHECK(advice.find("\"unrelated\"") == std::string::npos);
}

TEST_CASE("rule 12: bodies that each wait for the next all start", "[nesting][cpu]") {
    ON_EVERY_EXECUTOR(options);
    options.stall_interval = 1h;
    Engine engine{options};
    constexpr int count = 150;
    std::vector<Var> links(count + 1);
    std::ranges::generate(links, [&] { return engine.var(); });
    std::atomic<int> in_time{0};
    push_from_body(engine, 1, [&](int) {
        const Var start = engine.var();
        const Gate all_pushed{engine, {write(start)}};
        for (int index = 0; index < count; ++index) {
            engine.push([&, index] { in_time += engine.wait_for(links[index + 1], 1h) ? 1 : 0; },
                        {read(start), write(links[index])});
        }
    });
    engine.wait_all();
    CHECK(in_time == count);
}

TEST_CASE("rule 12: bodies that wait for the last of their kind to start all get a thread", "[nesting][cpu]") {
    ON_EVERY_EXECUTOR(options);
    options.stall_interval = 1ms;
    const LogBook log{options};
    Engine engine{options};
    constexpr int count = 120;
    const Var awaited = engine.var();
    Gate gate{engine, {write(awaited)}};
    std::atomic<int> started{0};
    push_from_body(engine, count,
                   [&](int) { engine.push([&] { ++started == count ? gate.open() : engine.wait(awaited); }); });
    engine.wait_all();
    CHECK(started == count);
}

TEST_CASE("rule 12: a cycle through many waits is found", "[nesting][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var top = engine.var("top");
    std::string message;
    const auto wait = [&](const Var& var) {  // Whichever begins last closes the cycle.
        if (const auto deadlock = caught<Deadlock>([&] { engine.wait(var); })) {
            message = deadlock->what();
        }
    };
    const std::function<void(int)> descend = [&](int left) {
        if (left == 0) {
            wait(top);
            return;
        }
        const Var between = engine.var(), below = engine.var();
        engine.push([&, left] { descend(left - 1); }, {write(between)});
        engine.push(nothing, {read(between), write(below)});
        wait(below);
    };
    engine.push([&] { descend(100); }, {write(top)});
    engine.wait_all();
    CHECK(contains(message, "could never return"));
    CHECK(message.size() < 3000);
}

TEST_CASE("rule 12: an error from deep waits is short, and keeps no chain", "[nesting][cpu]") {
    ON_EVERY_EXECUTOR(options);
    const bool by_group = GENERATE(false, true);
    Engine engine{options};
    const std::function<void(int)> descend = [&](int left) {
        if (left == 0) {
            throw std::range_error{"no data"};
        }
        const Var below = engine.var();
        const Group group = engine.group();
        engine.push([&, left] { descend(left - 1); }, {write(below)},
                    {.name = left == 1 ? "load" : "level", .group = group});
        by_group ? group.wait() : engine.wait(below);
    };
    const auto error = caught([&] { descend(100); });
    REQUIRE(error);
    const std::string message = error->what();
    CHECK(message.size() < 1000);
    CHECK(contains(message, "its wait threw, as did 98 more below it, because operation \"load\""));
    CHECK(contains(message, "failed: no data"));
    CHECK(error->operation() == "level");
    CHECK(fails_with<std::range_error>([&] { std::rethrow_exception(error->cause()); }));
}

TEST_CASE("rule 12: an error that each level quotes in its own stays short", "[nesting]") {
    Engine engine{Options{.workers = 1}};
    const std::function<void(int)> descend = [&](int left) {
        const Var below = engine.var("é");
        engine.push([&, left] { left == 0 ? throws("no data")() : descend(left - 1); }, {write(below)});
        throw std::runtime_error{"in a level: " + message_of([&] { engine.wait(below); })};
    };
    const std::string message = message_of<std::runtime_error>([&] { descend(100); });
    CHECK(message.size() < 2000);
    CHECK(contains(message, "failed: no data"));
}

TEST_CASE("rule 10: each of many nested groups covers what lies below it", "[nesting]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    constexpr int depth = 60;
    const Var start = engine.var();
    const Group again = engine.group();
    std::vector<Group> kept(depth);
    Gate gate{engine, {write(start)}};
    std::atomic<bool> at_bottom{false};
    // Of three groups, one is kept, one is dropped at once, and one is the same every time.
    const std::function<void(int)> descend = [&](int level) {
        if (level == depth) {
            engine.push(nothing, {read(start)}, {.name = "bottom"});
            at_bottom = true;
            return;
        }
        const Group group = level % 3 == 2 ? again : engine.group("level " + std::to_string(level));
        kept[level] = level % 3 == 0 ? group : Group{};
        engine.push([&, level] { descend(level + 1); }, {}, {.group = group});
    };
    descend(0);
    spin_until([&] { return !engine.wait_all_for(1ms) && at_bottom; });
    const int chosen = GENERATE(0, 30, 57);
    CHECK_FALSE(again.wait_for(0s));
    CHECK_FALSE(kept[chosen].wait_for(0s));

    kept[chosen].cancel();
    CHECK_FALSE(again.cancelled());
    gate.open();
    const std::string message = message_of([&] { kept[57 - chosen / 3 * 3].wait(); });
    CHECK(contains(message, "\"bottom\""));
    CHECK(contains(message, "group \"level " + std::to_string(chosen) + "\" was cancelled"));
    CHECK_NOTHROW(engine.wait_all());
}

TEST_CASE("rule 10: a long chain of live groups ends without recursion", "[nesting][cpu]") {
    Engine engine{Options{.workers = 1, .stack_bytes = std::size_t{1} << 20}};
    constexpr std::size_t depth = 10'000;
    std::deque<Group> groups;
    const std::function<void()> descend = [&] {
        if (groups.size() == depth) {
            throw std::runtime_error{"at the bottom"};
        }
        engine.push([&] { descend(); }, {}, {.group = groups.emplace_back(engine.group())});
    };
    const Group outermost = engine.group();
    engine.push([&] { descend(); }, {}, {.group = outermost});
    std::string message;
    engine.push([&] { message = message_of([&] { outermost.wait(); }); });  // On the small stack.
    engine.wait_all();
    CHECK(contains(message, "at the bottom"));
}

}  // namespace rwflow::test
