// Rules 15 and 16. Forks are in tests/embedding.
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <latch>
#include <set>

#include "tests/conformance/spread_engine.hpp"

namespace rwflow::test {
namespace {

struct EngineThread {
    std::string name;
    char state;
    std::string switches;  // Changes whenever it has run.
    bool operator==(const EngineThread&) const = default;
};

std::vector<EngineThread> engine_threads() {
    std::vector<EngineThread> threads;
    for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task"}) {
        std::ifstream status{task.path() / "status"};
        EngineThread thread{};
        for (std::string line; std::getline(status, line);) {
            thread.name = line.starts_with("Name:") ? line.substr(6) : thread.name;
            thread.state = line.starts_with("State:") ? line[7] : thread.state;
            thread.switches += contains(line, "ctxt_switches") ? line : "";
        }
        if (thread.name.starts_with("rwflow-")) {
            threads.push_back(thread);
        }
    }
    return threads;
}

std::vector<void (*)(int)> signal_handlers() {
    std::vector<void (*)(int)> handlers;
    for (int number = 1; number < 32; ++number) {
        struct sigaction action {};
        sigaction(number, nullptr, &action);
        handlers.push_back(action.sa_handler);
    }
    return handlers;
}

}  // namespace

TEST_CASE("rule 15: an engine leaves the process as it found it", "[guest]") {
    ON_EVERY_EXECUTOR(options);
    options.pinning = Pinning::core;
    cpu_set_t before, during;
    sched_getaffinity(0, sizeof before, &before);
    const auto handlers = signal_handlers();
    const auto environment = [] {
        std::set<std::string> entries;
        for (char** entry = environ; *entry != nullptr; ++entry) {
            entries.insert(*entry);
        }
        return entries;
    };
    const auto variables = environment();
    {
        Engine engine{options};
        engine.push([] { parallel_for(0, 100, [](std::size_t) {}); }, {}, {.lane = Lane::blocking});
        engine.wait_all();
        sched_getaffinity(0, sizeof during, &during);
        CHECK(CPU_EQUAL(&before, &during));
        CHECK(signal_handlers() == handlers);
        CHECK(environment() == variables);
    }
    spin_until([] { return engine_threads().empty(); });  // A joined thread lingers in /proc for a moment.
}

TEST_CASE("rule 15: engines coexist, and an operation of one may wait for another", "[guest]") {
    ON_EVERY_EXECUTOR(options);
    Engine first{Options{.workers = 1}}, second{options};
    const Var a = second.var();
    Gate gate{second, {write(a)}};
    first.push([&] {
        first.push([&] { gate.open(); });  // Only a substitute can run it.
        second.push(nothing, {write(a)});
        second.wait(a);
    });
    first.wait_all();
    CHECK(a.version() == 2);
}

TEST_CASE("rule 15: two engines may push to and wait for each other", "[guest]") {
    ON_EVERY_EXECUTOR(options);
    Engine first{options}, second{options};
    const Var a = first.var();
    first.push([&] {
        for (int i = 0; i < 20; ++i) {
            second.push([&] { first.push(nothing, {write(a)}), first.wait(a); });
        }
    });
    first.wait_all();
    second.wait_all();
    CHECK(a.version() == 20);
}

TEST_CASE("rule 15: an idle worker sleeps, also while another is busy", "[guest]") {
    Engine engine{Options{.workers = 4}};
    std::atomic<bool> stop{false};
    std::promise<int> busy;
    engine.push([&](Context& context) {
        busy.set_value(context.worker());
        spin_until([&] { return stop.load(); });
    });
    const std::string busy_name = "rwflow-" + std::to_string(busy.get_future().get());
    const auto others = [&] {
        auto threads = engine_threads();
        // The writer of RWFLOW_TRACE is no worker, and wakes by the clock.
        std::erase_if(threads,
                      [&](const EngineThread& each) { return each.name == busy_name || each.name == "rwflow-trace"; });
        return threads;
    };
    // Workers that poll, however slowly they are scheduled, never give two equal looks.
    bool asleep = false;
    for (int attempt = 0; attempt < 200 && !asleep; ++attempt) {
        const auto first = others();
        std::this_thread::sleep_for(100ms);
        asleep = first.size() >= 3 && first == others() &&
                 std::ranges::all_of(first, [](const EngineThread& each) { return each.state == 'S'; });
    }
    stop = true;
    CHECK(asleep);
    engine.wait_all();
}

TEST_CASE("rule 15: the destructor drains, and logs which Completions it waits for", "[guest]") {
    ON_EVERY_EXECUTOR(options);
    LogBook log{options};
    std::jthread finisher;
    int runs = 0;
    {
        Engine engine{options};
        const Var a = engine.var();
        engine.push_async(
            [&](Completion done) {
                finisher = std::jthread{[&, done = std::move(done)]() mutable {
                    spin_until([&] { return contains(log.text(), "\"download\""); });
                    done.finish();
                }};
            },
            {write(a)}, {.name = "download"});
        engine.push([&] { engine.push([&] { ++runs; }); }, {read(a)});
    }
    CHECK(runs == 1);
}

TEST_CASE("rule 15: shutdown fails the Completions instead", "[guest]") {
    ON_EVERY_EXECUTOR(options);
    LogBook log{options};
    Engine engine{options};
    const Var a = engine.var(), b = engine.var();
    Gate first{engine, {write(a), read(b)}};
    Gate second{engine, {write(b)}};  // Starts only once the first has been failed.
    engine.shutdown(1ms);
    first.open();
    CHECK(fails_with<Abandoned>([&] { engine.wait(a); }));
    CHECK(fails_with<Abandoned>([&] { engine.wait(b); }));
    CHECK_THROWS_AS(engine.push(nothing), std::logic_error);
    engine.shutdown(0s);
    CHECK(a.version() == 1);
}

TEST_CASE("rule 16: handles that outlive their engine are harmless", "[guest]") {
    ON_EVERY_EXECUTOR(options);
    LogBook log{options};
    Var a;
    Group group;
    Resource resource;
    Completion done;
    std::optional<OpError> error;
    {
        Engine engine{options};
        a = engine.var("a");
        group = engine.group();
        resource = engine.resource(1);
        engine.push_async([&](Completion given) { done = std::move(given); }, {write(a)},
                          {.name = "kept", .group = group, .resources = {resource}});
        engine.shutdown(0s);
        error = caught([&] { engine.wait(a); });
    }
    done.finish();
    group.cancel();
    CHECK_NOTHROW(group.wait());
    CHECK(a.version() == 1);
    CHECK(Var{a}.name() == "a");
    CHECK(error.value().operation() == "kept");

    Engine next{options};
    CHECK_THROWS_AS(next.push(nothing, {read(a)}), std::invalid_argument);
    a = Var{};
    CHECK_THROWS_AS(next.push(nothing, {}, {.group = group}), std::invalid_argument);
    CHECK_THROWS_AS(next.push(nothing, {}, {.resources = {resource}}), std::invalid_argument);
}

TEST_CASE("rule 16: a variable of another engine is refused, and the push has no effect", "[guest]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options}, other{Options{.workers = 1}};
    const Var own = engine.var(), foreign = other.var("foreign");
    CHECK(contains(message_of<std::invalid_argument>([&] {
                       engine.push(nothing, {write(own), read(foreign)});
                   }),
                   "\"foreign\" belongs to another engine"));
    CHECK_THROWS_AS(engine.wait(foreign), std::invalid_argument);
    CHECK_THROWS_AS(engine.clear_error(foreign), std::invalid_argument);
    CHECK_THROWS_AS(engine.push(nothing, {read(Var{})}), std::invalid_argument);
    engine.wait(own);
    CHECK(own.version() == 0);
}

}  // namespace rwflow::test
