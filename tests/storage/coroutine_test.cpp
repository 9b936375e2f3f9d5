// Coroutines on buffers: with budgets, checked access, captures and schedules.
#include <numeric>
#include <rwflow/explore.hpp>

#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

Task<> let_others_run(Engine& engine) {
    const Var var = engine.var();
    engine.push(nothing, {write(var)});
    co_await engine.ready(var);
}

Task<int> sum_in_parallel(std::span<const int> values) {
    if (values.size() == 1) {
        co_return values[0];
    }
    const std::size_t half = values.size() / 2;
    auto [left, right] = co_await all(sum_in_parallel(values.first(half)), sum_in_parallel(values.subspan(half)));
    co_return left + right;
}

}  // namespace

TEST_CASE("views, conversions of them and outputs last as long as the task") {
    ON_EVERY_EXECUTOR(options);
    options.checked_access = GENERATE(false, true);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = GENERATE(0U, 1000U)}};
    const Buffer<int> totals = storage.buffer<int>(20);
    for (const Buffer<int>& total : totals.split(20)) {
        const Buffer<int> values = storage.buffer<int>(100);
        storage.push(
            [&](const std::span<int>& out) -> Task<> {
                co_await let_others_run(engine);
                std::iota(out.begin(), out.end(), 1);
            },
            overwrite(values));
        storage.push(
            [&](Context&, const auto& in, auto&& out) -> Task<> {
                co_await let_others_run(engine);
                out[0] = co_await sum_in_parallel(in);
            },
            read(values), overwrite(total));
    }
    CHECK(std::ranges::count(storage.host_read(totals), 5050) == 20);

    const Buffer<int> made = storage.unsized<int>();
    storage.push(
        [&](Output<int> out) -> Task<> {
            co_await let_others_run(engine);
            out.allocate(1)[0] = 4;
        },
        produce(made));
    CHECK(storage.host_read(made)[0] == 4);
}

TEST_CASE("a first writer that fails after a suspension leaves its buffer unwritten") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> buffer = storage.buffer<int>(1);
    storage.push(
        [&](View<int>) -> Task<> {
            co_await let_others_run(engine);
            throw std::runtime_error{"late"};
        },
        overwrite(buffer));
    CHECK(contains(message_of([&] { storage.wait(buffer); }), "late"));
    storage.clear_error(buffer);
    CHECK(fails_with<Unwritten>([&] { static_cast<void>(storage.host_read(buffer)); }));
}

TEST_CASE("checked access fails a task that writes through a read view after a suspension") {
    ON_EVERY_EXECUTOR(options);
    options.checked_access = true;
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> buffer = storage.buffer<int>(1);
    storage.push([](View<int> out) { out[0] = 1; }, overwrite(buffer));
    storage.push(
        [&](View<const int> in) -> Task<> {
            co_await let_others_run(engine);
            *const_cast<volatile int*>(in.data()) = 2;
        },
        read(buffer));
    CHECK(fails_with<BadAccess>([&] { engine.wait_all(); }));
    CHECK(storage.host_read(buffer)[0] == 1);
}

TEST_CASE("a task awaits a buffer, or just a part of it") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> buffer = storage.buffer<int>(2);
    const Var closed = engine.var();
    const Var first_done = engine.var();
    Gate gate{engine, {write(closed)}};
    storage.push([](View<int> out) { out[0] = 2; }, overwrite(buffer.slice(1, 1)), read(closed));
    storage.push([](View<int> out) { out[0] = 1; }, overwrite(buffer.slice(0, 1)));
    int part = 0;
    int whole = 0;
    engine.push(
        [&]() -> Task<> {
            co_await storage.ready(buffer.slice(0, 1));
            part = storage.host_read(buffer.slice(0, 1))[0];
        },
        {write(first_done)});
    engine.push([&]() -> Task<> {
        co_await storage.ready(buffer);
        whole = storage.host_read(buffer)[1];
    });
    engine.wait(first_done);
    CHECK(part == 1);
    gate.open();
    engine.wait_all();
    CHECK(whole == 2);
}

TEST_CASE("a host guard belongs to the task that made it, not to its thread") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> buffer = storage.buffer<int>(1);
    storage.push([](View<int> out) { out[0] = 1; }, overwrite(buffer));
    const auto increment = [&] { storage.push([](View<int> out) { ++out[0]; }, write(buffer)); };

    SECTION("its own await is a deadlock, on whichever thread") {
        engine.push([&]() -> Task<> {
            const auto guard = storage.host_read(buffer);
            co_await let_others_run(engine);
            increment();
            co_await storage.ready(buffer);
        });
        CHECK(fails_with<Deadlock>([&] { engine.wait_all(); }));
    }
    using Guard = std::unique_ptr<HostGuard<int>>;
    const auto open = [&]() -> Task<Guard> {
        co_await storage.ready(buffer);
        co_return Guard{new auto(storage.host_read(buffer))};  // NOLINT(*-make-unique): a guard cannot move.
    };
    SECTION("a guard that a task returns goes to the task that awaits it") {
        engine.push([&]() -> Task<> {
            const auto guard = co_await open();
            increment();
            co_await storage.ready(buffer);
        });
        CHECK(fails_with<Deadlock>([&] { engine.wait_all(); }));
    }
    SECTION("a task does not inherit a guard with the memory of its frame") {
        Guard kept;
        const Var turn = engine.var();
        for (int round = 0; round < 2; ++round) {
            engine.push(
                [&]() -> Task<> {
                    if (kept) {
                        increment();
                        engine.push([&] { kept.reset(); });
                    }
                    auto guard = co_await open();
                    if ((*guard)[0] == 1) {
                        kept = std::move(guard);
                    }
                },
                {write(turn)});
        }
        CHECK_NOTHROW(engine.wait_all());
    }
    SECTION("another body may wait behind it") {
        engine.push([&]() -> Task<> {
            const auto guard = storage.host_read(buffer);
            const Var waiting = engine.var();
            increment();
            engine.push([&] { return storage.ready(buffer); });
            engine.push([&] { storage.wait(buffer); });
            engine.push(nothing, {write(waiting)}, {.priority = -1});
            co_await engine.ready(waiting);
        });
        CHECK_NOTHROW(engine.wait_all());
    }
    SECTION("a task may await behind a guard of the thread that runs it") {
        {
            const auto guard = storage.host_read(buffer);
            increment();
            engine.push([&] { return storage.ready(buffer); });
            CHECK_FALSE(engine.wait_all_for(1ms));
        }
        CHECK_NOTHROW(engine.wait_all());
    }
}

TEST_CASE("a captured coroutine runs once for each launch") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> total = storage.buffer<int>(1);
    storage.push([](View<int> out) { out[0] = 0; }, overwrite(total));
    const Replay step = capture(engine, [&] {
        const Buffer<int> term = storage.buffer<int>(1);
        storage.push(
            [&](Context& context, View<int> out) -> Task<> {
                co_await let_others_run(engine);
                out[0] = static_cast<int>(context.launch());
            },
            overwrite(term));
        storage.push([](auto in, auto sum) { sum[0] += in[0]; }, read(term), write(total));
    });
    for (int launch = 0; launch < 10; ++launch) {
        step.launch();
    }
    CHECK(storage.host_read(total)[0] == 45);
}

TEST_CASE("explore finds an await that a task has left out, and passes one that has it") {
    const bool awaits = GENERATE(false, true);
    const auto program = [&] {
        Engine engine;
        const Var first = engine.var("first");
        const Var second = engine.var("second");
        int a = 0;
        int b = 0;
        int sum = 0;
        engine.push([&] { a = 1; }, {write(first)});
        engine.push([&] { b = 2; }, {write(second)});
        engine.push([&]() -> Task<> {
            co_await engine.ready(first);
            co_await let_others_run(engine);
            if (awaits) {
                co_await engine.ready(second);
            }
            sum = a + b;
        });
        engine.push(nothing);
        engine.wait_all();
        return std::to_string(sum);
    };
    const Exploration found = explore(program);
    INFO(found.report);
    CHECK(found.deterministic() == awaits);
}

}  // namespace rwflow::test
