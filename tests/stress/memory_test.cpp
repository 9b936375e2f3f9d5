// What the engine allocates. This program replaces operator new, so it is one of its own.
#include <sys/resource.h>

#include <array>
#include <new>

#include "tests/support/counted_heap.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {

namespace {

Task<long> count_leaves(int levels) {
    if (levels == 0) {
        co_return 1;
    }
    auto [left, right] = co_await all(count_leaves(levels - 1), count_leaves(levels - 1));
    co_return left + right;
}

}  // namespace

TEST_CASE("forked tasks make no heap allocation in steady state", "[allocations]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var var = engine.var();
    long leaves = 0;
    const auto allocations_of_round = [&] {
        const std::size_t before = allocations;
        engine.push([&]() -> Task<> { leaves = co_await count_leaves(12); }, {write(var)});
        engine.wait(var);
        return allocations - before;
    };
    CHECK(allocations_of_round() != 0);
    // Each worker's first steal takes frames, whenever that comes.
    int quiet_rounds = 0;
    for (int round = 0; round < 200 && detail::caches_frames; ++round) {
        quiet_rounds += allocations_of_round() == 0 ? 1 : 0;
    }
    CHECK(leaves == 4096);
    CHECK(quiet_rounds >= (detail::caches_frames ? 150 : 0));
}

TEST_CASE("a steady-state push of tiles makes no heap allocation", "[allocations]") {
    Engine engine{{.schedule = Schedule::serial}};
    Storage storage{engine};
    const auto u = storage.zeros<int, 2>({34, 34});
    const auto v = storage.grid<int, 2>({34, 34});  // Its border is never written.
    const auto allocations_of_sweeps = [&] {
        const std::size_t before = allocations;
        for (int sweep = 0; sweep < 8; ++sweep) {
            for (const auto& tile : v.box({1, 1}, {32, 32}).tiles({4, 4})) {
                storage.push([](auto in, auto out) { *out.data() = *in.data(); }, read(u.box(tile).halo(1)),
                             overwrite(tile));
            }
        }
        return allocations - before;
    };
    CHECK(allocations_of_sweeps() != 0);
    CHECK(allocations_of_sweeps() == 0);
}

TEST_CASE("a steady-state push makes no heap allocation", "[allocations]") {
    ON_EVERY_EXECUTOR(options);
    options.max_pending_ops = 8000;  // A seed would raise the default beyond what the first round reaches.
    Engine engine{options};
    std::array<Var, 16> vars;
    std::generate(vars.begin(), vars.end(), [&] { return engine.var(); });
    const Group group = engine.group();
    const Resource pair = engine.resource(2);
    const std::string long_name(100, 'x');
    Storage storage{engine, {.budget_bytes = 1000}};
    const Buffer<int> whole = storage.buffer<int>(8);
    const auto halves = whole.split(2);
    storage.push([](View<int> out) { std::ranges::fill(out, 1); }, overwrite(whole));
    storage.wait(whole);
    const auto round = [&](std::size_t count) {
        for (std::size_t i = 0; i < count; ++i) {
            const auto var = [&](std::size_t offset) -> const Var& { return vars[1 + (i + offset) % 15]; };
            engine.push([i] { static_cast<void>(i); }, {write(var(0)), read(vars[0])});
            engine.push([large = std::array<char, 200>{}, own = var(0)] { return large[0]; }, {commute(var(1))},
                        {.name = long_name});
            engine.push(nothing, {read(var(0)), read(var(1)), read(var(2)), read(var(3)), write(var(4))},
                        {.name = "five", .priority = 1, .group = group, .resources = {pair}, .held_bytes = 8});
            engine.push_async([](Completion done) { done.finish(); }, {overwrite(var(5))});
            storage.push([](auto in, auto out) { out[0] = in[0]; }, read(whole), overwrite(halves[i % 2]));
            if (i % 5000 == 4999) {
                engine.wait(var(0));
            }
        }
        engine.wait_all();
    };
    {
        // The steady state is reached when the backlog has been as long as it can get.
        Gate gate{engine, {write(vars[0])}};
        const std::jthread opener{[&] {
            spin_until([&] { return engine.counters().pending >= options.max_pending_ops; });
            gate.open();
        }};
        round(5000);
    }
    const std::size_t before = allocations;
    round(20'000);
    const std::size_t made = allocations - before;
    CHECK(made == 0);
}

TEST_CASE("a new buffer, and a new slice, make no heap allocation in steady state", "[allocations]") {
    Engine engine{Options{.workers = 1, .max_pending_ops = 500}};
    Storage storage{engine};
    const Var start = engine.var();
    const Buffer<int> table = storage.buffer<int>(1000);
    Buffer<int> last = storage.buffer<int>(64);
    storage.push([](auto out, auto all) { out[0] = 0, std::ranges::fill(all, 1); }, overwrite(last), overwrite(table));
    const auto round = [&](std::size_t count) {
        for (std::size_t i = 0; i < count; ++i) {
            Buffer<int> next = storage.buffer<int>(64);
            storage.push([](auto in, auto step, auto out) { out[0] = in[0] + step[0]; }, read(last),
                         read(table.slice(i % 900, 1 + i % 7)), overwrite(next), read(start));
            last = std::move(next);
        }
    };
    {
        // More buffers than the backlog and the threads' caches can hold together.
        std::vector<Buffer<int>> spare;
        for (int i = 0; i < 4000; ++i) {
            storage.push([](auto out) { out[0] = 0; }, overwrite(spare.emplace_back(storage.buffer<int>(64))));
        }
        engine.wait_all();
    }
    {
        // And more slices at once, since their index grows with the most that it has held.
        const Gate gate{engine, {write(start)}};
        for (std::size_t i = 0; i < 400; ++i) {
            storage.push([](auto, auto, auto, auto) {}, read(table.slice(i, 1)), read(table.slice(i + 2, 2)),
                         read(table.slice(i + 6, 3)), read(table.slice(i + 12, 4)), read(start));
        }
    }
    engine.wait_all();
    {
        // The backlog reaches its limit here, so that a slow worker cannot make it longer later.
        Gate gate{engine, {write(start)}};
        const std::jthread opener{[&] {
            spin_until([&] { return engine.counters().pending >= 500; });
            gate.open();
        }};
        round(1000);
    }
    round(5000);
    const std::size_t before = allocations;
    round(20'000);
    const std::size_t made = allocations - before;
    CHECK(made == 0);
    CHECK(storage.host_read(last)[0] == 26'000);
}

TEST_CASE("polling with a timeout piles nothing up", "[allocations]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    const Group group = engine.group();
    const Gate gate{engine, {write(a)}, {.group = group}};
    const std::size_t before = allocated_bytes;
    int ready = 0;
    for (int i = 0; i < 40'000; ++i) {
        ready +=
            engine.wait_for(a, 0s) || engine.wait_for(write(a), 0s) || engine.wait_all_for(0s) || group.wait_for(0s)
                ? 1
                : 0;
    }
    const std::size_t grown_bytes = allocated_bytes - before;
    CHECK(ready == 0);
    CHECK(grown_bytes < 100'000);
}

TEST_CASE("waits that give up between pushes take linear memory", "[allocations]") {
    Engine engine{Options{.workers = 1}};
    const Var a = engine.var();
    const Gate gate{engine, {write(a)}};
    const std::size_t before = allocated_bytes;
    for (int i = 0; i < 4000; ++i) {
        engine.push(nothing, {read(a)});
        engine.wait_for(write(a), 0s);
    }
    const std::size_t grown_bytes = allocated_bytes - before;
    CHECK(grown_bytes < 10'000'000);
}

TEST_CASE("a push that runs out of memory has no effect", "[allocations]") {
    Engine engine{Options{.workers = 1, .max_pending_ops = 1, .stall_interval = 1ms}};
    const Var a = engine.var(), sum = engine.var(), pusher = engine.var();
    Gate gate{engine, {write(a)}};
    std::uint64_t runs = 0, pushed = 0, refused = 0;
    engine.push(
        [&] {
            for (long failures = 0; pushed < 100'000;) {  // Fails each allocation in turn.
                allocations_until_failure = failures;
                try {
                    engine.push([&runs, large = std::array<char, 100>{}] { runs += 1 + large[0]; },
                                {read(a), pushed % 3 == 0 ? write(sum) : commute(sum)});
                    ++pushed, failures = 0;
                } catch (const std::bad_alloc&) {
                    ++refused, ++failures;
                }
            }
            allocations_until_failure = -1;
        },
        {write(pusher)});
    engine.wait(pusher);
    gate.open();
    engine.wait_all();
    CHECK(refused > 10);
    CHECK(runs == pushed);
    CHECK(sum.version() == pushed);
}

// A sanitizer's own memory would be measured too, and it is some twenty times slower.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr std::uint64_t chain_length = 200'000;
constexpr long max_resident_kilobytes = 2'000'000;
#else
constexpr std::uint64_t chain_length = 10'000'000;
constexpr long max_resident_kilobytes = 64'000;
#endif

TEST_CASE("a long chain needs little memory and little stack, also when its first operation fails", "[chain]") {
    const bool fails = GENERATE(false, true);
    Engine engine{Options{.workers = 2, .stall_interval = 1h, .stack_bytes = std::size_t{1} << 20}};
    const Var a = engine.var(), b = engine.var();
    std::uint64_t runs = 0;
    fails ? engine.push(throws("first"), {write(a)}) : engine.push(nothing, {write(a)});
    for (std::uint64_t i = 0; i < chain_length; i += 2) {
        engine.push([&] { ++runs; }, {read(a), overwrite(b)});
        engine.push([&] { ++runs; }, {read(b), overwrite(a)});
    }
    CHECK(contains(message_of([&] { engine.wait(a); }), "first") == fails);
    CHECK(runs == (fails ? 0 : chain_length));
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    CHECK(usage.ru_maxrss < max_resident_kilobytes);
}

}  // namespace rwflow::test
