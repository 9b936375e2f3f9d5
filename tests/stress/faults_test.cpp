// Injected faults: what each does, whom it hits, and the settings.
#include <algorithm>

#include "tests/support/executors.hpp"
#include "tests/unit/scoped_state.hpp"

namespace rwflow::test {
namespace {

// Which of 100 parents, and of the two children that each pushes, have run.
std::vector<int> survivors(const Options& options) {
    std::vector<int> ran(300);
    Engine engine{options};
    for (std::size_t parent = 0; parent < ran.size(); parent += 3) {
        engine.push([&, parent] {
            ran[parent] = 1;
            engine.push([&, parent] { ran[parent + 1] = 1; });
            engine.push([&, parent] { ran[parent + 2] = 1; });
        });
    }
    caught([&] { engine.wait_all(); });
    return ran;
}

}  // namespace

TEST_CASE("the seed and the place choose whom a fault hits, on every executor") {
    ON_EVERY_EXECUTOR(options);
    options.faults = {.seed = 5, .throws = 0.2};
    const std::vector<int> expected = survivors({.schedule = Schedule::serial, .faults = options.faults});
    CHECK(survivors(options) == expected);

    // Of 100 parents about 80 run, and of their 160 children about 128.
    CHECK(std::abs(std::ranges::count(expected, 1) - 208) < 40);

    options.faults.delays = 0.1;
    CHECK(survivors(options) == expected);
    options.faults.seed = 6;
    CHECK(survivors(options) != expected);
}

TEST_CASE("an injected throw fails the operation without running it, and says so") {
    ON_EVERY_EXECUTOR(options);
    options.faults = {.seed = 3, .throws = 1, .only = "load"};
    Engine engine{options};
    const Var a = engine.var("a");
    const Var b = engine.var("b");
    bool loaded = false;
    bool saved = false;
    engine.push([&] { loaded = true; }, {write(a)}, {.name = "preload 1"});
    engine.push([&] { saved = true; }, {write(b)}, {.name = "save"});

    CHECK(fails_with<InjectedFault>([&] { engine.wait(a); }));
    CHECK(contains(message_of([&] { engine.wait(a); }), "(injected fault, seed 3)"));
    CHECK_NOTHROW(engine.wait_all());
    CHECK((saved && !loaded));
}

TEST_CASE("on_ready is a wait, which no fault hits") {
    Engine engine{Options{.faults = {.throws = 1}}};
    const Var a = engine.var();
    bool called = false;
    engine.on_ready(a, [&](const std::exception_ptr&) { called = true; });
    CHECK_NOTHROW(engine.wait_all());
    CHECK(called);
}

TEST_CASE("an injected drop turns finish into Abandoned, and keeps a real error") {
    ON_EVERY_EXECUTOR(options);
    options.faults.drops = 1;
    Engine engine{options};
    const std::array vars{engine.var(), engine.var(), engine.var()};
    engine.push_async([](Completion done) { done.finish(); }, {write(vars[0])});
    engine.push_async([](Completion done) { done.fail(std::make_exception_ptr(std::range_error{"real"})); },
                      {write(vars[1])});
    engine.push(nothing, {write(vars[2])});

    CHECK(fails_with<Abandoned>([&] { engine.wait(vars[0]); }));
    CHECK(contains(message_of([&] { engine.wait(vars[0]); }), "injected"));
    CHECK(fails_with<std::range_error>([&] { engine.wait(vars[1]); }));
    CHECK_NOTHROW(engine.wait(vars[2]));
}

TEST_CASE("an injected failure to allocate hits a first writer, and leaks no budget") {
    ON_EVERY_EXECUTOR(options);
    options.faults = {.allocations = 1, .only = "hit"};
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = 400}};
    const auto ones = [](View<int> out) { std::ranges::fill(out, 1); };
    const Buffer<int> first = storage.buffer<int>(100, "first");
    storage.push({.name = "hit"}, ones, overwrite(first));
    CHECK(fails_with<OutOfMemory>([&] { storage.wait(first); }));
    CHECK(contains(message_of([&] { storage.wait(first); }), "400 bytes for \"first\" (injected fault"));

    const Buffer<int> second = storage.buffer<int>(100, "second");
    storage.push(ones, overwrite(second));
    storage.push(
        {.name = "hit, but allocates nothing"}, [](View<int> out) { ++out[0]; }, write(second));
    CHECK(storage.host_read(second)[0] == 2);
}

TEST_CASE("a producer may catch an injected failure to allocate, and try again") {
    Engine engine{Options{.faults = {.allocations = 1}}};
    Storage storage{engine};
    const Buffer<int> list = storage.unsized<int>("list");
    storage.push(
        [](Output<int> out) {
            if (caught<OutOfMemory>([&] { std::ranges::fill(out.allocate(100), 1); })) {
                std::ranges::fill(out.allocate(10), 1);
            }
        },
        produce(list));
    CHECK(storage.host_read(list).size() == 10);
}

TEST_CASE("injected delays take time, and fail nothing") {
    const auto start = std::chrono::steady_clock::now();
    const auto ran = survivors({.schedule = Schedule::serial, .faults = {.delays = 1, .max_delay = 1ms}});
    CHECK(std::chrono::steady_clock::now() - start > 100ms);  // 300 sleeps of 0.5 ms on average.
    CHECK(std::ranges::count(ran, 1) == 300);
}

TEST_CASE("RWFLOW_FAULTS replaces the option") {
    const std::vector<int> expected = survivors({.faults = {.seed = 9, .throws = 0.25}});
    {
        const ScopedVariable faults{"RWFLOW_FAULTS", " seed=9, throws = 0.25,delays=1e-2,max_delay_us=5\r\n"};
        CHECK(survivors({.faults = {.throws = 1, .only = "other"}}) == expected);
    }
    const ScopedVariable faults{"RWFLOW_FAULTS", "off"};
    CHECK(std::ranges::count(survivors({.faults = {.throws = 1}}), 1) == 300);
}

TEST_CASE("bad fault settings are refused by name") {
    const auto refusal = [](const Faults& faults) {
        return message_of<std::invalid_argument>([&] { Engine{Options{.faults = faults}}; });
    };
    CHECK(contains(refusal({.throws = 1.5}), "Options::faults.throws"));
    CHECK(contains(refusal({.drops = -1}), "Options::faults.drops"));
    CHECK(contains(refusal({.allocations = std::numeric_limits<double>::quiet_NaN()}), "Options::faults.allocations"));
    CHECK(contains(refusal({.max_delay = 11s}), "Options::faults.max_delay"));

    for (const auto& [text, part] : std::initializer_list<std::pair<const char*, const char*>>{
             {"throw=0.1", "\"throw\" is none of"},
             {"throws", "\"throws\" needs a rate"},
             {"throws=2", "\"throws\" needs a rate"},
             {"throws=1%", "\"throws\" needs a rate"},
             {"delays=nan", "\"delays\" needs a rate"},
             {"throws=0.1,", "\"\" is none of"},
             {"drops=1,seed=-1", "\"seed\" needs a whole number"},
             {"delays=1,max_delay_us=18446744073709551615", "\"max_delay_us\" needs"},
             {"throws=1,only=", "\"only\" needs"},
             {"disk_full=0", "\"disk_full\" needs a whole number from 1 on"},
             {"disk_failures=2", "has no rate"},
             {"seed=1", "has no rate"}}) {
        CAPTURE(text);
        const ScopedVariable faults{"RWFLOW_FAULTS", text};
        CHECK(contains(refusal({}), "RWFLOW_FAULTS"));
        CHECK(contains(refusal({}), part));
    }
}

}  // namespace rwflow::test
