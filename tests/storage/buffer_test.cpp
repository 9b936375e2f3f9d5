// Buffers on the host: views, lifetime, parts, guards and bad arguments.
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <numeric>

#include "engine/graph/internals.hpp"
#include "engine/run/core.hpp"
#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {

TEST_CASE("a body gets views of what it declared, const for read", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> a = storage.buffer<int>(3, "a");
    const Buffer<double> b = storage.buffer<double>(2, "b", 4096);
    const Var log = engine.var();
    bool aligned = false;
    storage.push(fill(2), overwrite(a));
    storage.push(
        {.name = "sum"},
        [&](Context&, View<const int> in, std::span<double> out) {
            std::ranges::fill(out, std::accumulate(in.begin(), in.end(), 0.5));
            aligned = reinterpret_cast<std::uintptr_t>(out.data()) % 4096 == 0;
        },
        read(a), write(log), overwrite(b));
    storage.push([](auto in) { static_assert(std::is_same_v<decltype(in), View<const int>>); }, read(a));
    storage.push([own = std::make_unique<int>(1)](View<double> sum) { sum[0] += *own; }, commute(b));
    storage.push_async([](Completion done, View<double> sum) { sum[1] *= 2, done.finish(); }, write(b));

    CHECK(contents(storage, b) == std::vector{7.5, 13.0});
    CHECK(aligned);
    CHECK(log.version() == 1);
    CHECK(a.size() == 3);
    CHECK(a.name() == "a");
}

TEST_CASE("a list of accesses gives a list of views", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = mebi}};
    std::vector<Buffer<int>> inputs(100);
    std::vector<decltype(read(inputs[0]))> reads;
    for (int index = 0; Buffer<int> & input : inputs) {
        input = storage.buffer<int>(1);
        storage.push(fill(++index), overwrite(input));
        reads.push_back(read(input));
    }
    const Buffer<int> joined = storage.buffer<int>(100);
    storage.push([](const std::vector<View<const int>>& in,
                    View<int> out) { std::ranges::transform(in, out.begin(), [](auto view) { return view[0]; }); },
                 reads, overwrite(joined));
    std::vector<int> expected(100);
    std::iota(expected.begin(), expected.end(), 1);
    CHECK(contents(storage, joined) == expected);
}

TEST_CASE("a buffer takes its block for its first writer, and returns it after its last use", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    const auto memory = std::make_shared<WatchedMemory>();
    Engine engine{options};
    Storage storage{engine, {.resource = memory, .pooled = false}};
    const Var start = engine.var(), written = engine.var(), finish = engine.var();
    Gate first{engine, {write(start)}}, second{engine, {write(finish)}};
    int seen = 0;
    {
        const Buffer<int> a = storage.buffer<int>(1000);
        storage.push(fill(7), overwrite(a), read(start), write(written));
        storage.push([&](View<const int> in) { seen = in[499]; }, read(a.slice(500, 500)), read(finish));
    }
    CHECK_FALSE(engine.wait_for(written, 1ms));
    CHECK(memory->live_bytes == 0);
    first.open();
    engine.wait(written);
    CHECK(memory->live_bytes == 4000);
    second.open();
    engine.wait_all();
    CHECK(seen == 7);
    CHECK(memory->live_bytes == 0);
    CHECK(memory->bad_releases == 0);
}

TEST_CASE("seeing what was never written is an error", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = GENERATE(as<std::size_t>{}, 0, 1000)}};
    const Buffer<char> a = storage.buffer<char>(100, "a");
    bool ran = false;
    const int line = __LINE__ + 1;
    storage.push([&](View<const char>) { ran = true; }, read(a));
    const auto error = caught([&] { engine.wait_all(); });
    CHECK(contains(error.value().what(), "\"a\" has never been written"));
    CHECK(error.value().location().line == line);
    CHECK_FALSE(ran);
    CHECK(storage.statistics().live_bytes == 0);

    storage.push(ignore, write(a));
    CHECK(fails_with<Unwritten>([&] { storage.wait(a); }));
    storage.push([](View<char>) { throw std::runtime_error{"half way"}; }, overwrite(a));
    storage.clear_error(a);
    CHECK(fails_with<Unwritten>([&] { contents(storage, a); }));
    storage.push(fill('x'), overwrite(a.slice(0, 60)));
    CHECK(contains(message_of([&] { contents(storage, a); }), "bytes 60 to 99 of \"a\" have never been written"));
    CHECK(contents(storage, a.slice(58, 2)) == std::vector{'x', 'x'});
    CHECK(contains(message_of([&] { engine.wait_all(); }), "half way"));
}

TEST_CASE("the writer may decide the size, each time anew", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = GENERATE(as<std::size_t>{}, 0, 4100)}};
    const Buffer<int> a = storage.unsized<int>("a");
    const Buffer<std::size_t> size = storage.buffer<std::size_t>(1);
    CHECK_FALSE(a.size());
    CHECK(fails_with<Unwritten>([&] { contents(storage, a); }));
    for (const std::size_t count : {1000, 0, 999}) {
        storage.push([=](Output<int> out) { std::ranges::fill(out.allocate(count), 1); }, produce(a));
        storage.push([](View<int> all) { std::ranges::fill(all, 2); }, overwrite(a));
        storage.push([](View<const int> in, View<std::size_t> out) { out[0] = in.size(); }, read(a), overwrite(size));
        CHECK(contents(storage, size)[0] == count);
        CHECK(contents(storage, a) == std::vector<int>(count, 2));
        CHECK(storage.statistics().live_bytes == count * sizeof(int) + sizeof(std::size_t));
    }
    storage.push([](Output<int>) {}, produce(a));
    CHECK(fails_with<Unwritten>([&] { contents(storage, a); }));
    storage.push([](Output<int> out) { std::ignore = out.allocate(1), std::ignore = out.allocate(1); }, produce(a));
    CHECK(fails_with<std::logic_error>([&] { storage.wait(a); }));
    storage.push([](Output<int> out) { std::ignore = out.allocate(SIZE_MAX / 2); }, produce(a));
    CHECK(fails_with<std::length_error>([&] { storage.wait(a); }));
}

TEST_CASE("wrapped memory is used in place, and its owner is kept for the last operation", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = 1}};
    std::vector<int> numbers{1, 2, 3};
    std::atomic<bool> let_go{false};
    const Var start = engine.var();
    Gate gate{engine, {write(start)}};
    storage.push([](View<int> all) { all[1] += 40; },
                 write(storage.wrap(std::span{numbers}, "numbers", on_destruction([&] { let_go = true; }))),
                 read(start));
    CHECK_FALSE(let_go);
    gate.open();
    engine.wait_all();
    CHECK(numbers == std::vector{1, 42, 3});
    CHECK(let_go);
}

TEST_CASE("parts are written at the same time, and then read as a whole", "[buffers]") {
    Engine engine{Options{.workers = 4}};
    Storage storage{engine, {.budget_bytes = GENERATE(as<std::size_t>{}, 0, 40)}};
    const Buffer<int> whole = storage.buffer<int>(10);
    std::latch together{4};
    for (int index = 0; const Buffer<int>& part : whole.split(4)) {
        storage.push([&, value = index++](View<int> out) { together.arrive_and_wait(), std::ranges::fill(out, value); },
                     overwrite(part));
    }
    CHECK(contents(storage, whole) == std::vector{0, 0, 0, 1, 1, 1, 2, 2, 3, 3});
    CHECK(whole.split(12).back().size() == 0);
}

TEST_CASE("parts are ordered, and poisoned, only where they overlap", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> whole = storage.buffer<int>(9);
    const auto thirds = whole.split(3);
    const Var start = engine.var();
    Gate gate{engine, {write(start)}};
    storage.push([](View<int>) { throw std::runtime_error{"left"}; }, overwrite(thirds[0]), read(start));
    storage.push(fill(2), overwrite(whole.slice(3, 6)));
    CHECK(contents(storage, thirds[2].slice(1, 2)) == std::vector{2, 2});
    CHECK_FALSE(storage.wait_for(whole, 1ms));

    const Buffer<int> cut_later = whole.slice(1, 1);
    gate.open();
    CHECK(contains(message_of([&] { storage.wait(whole); }), "left"));
    CHECK(contains(message_of([&] { storage.wait(cut_later); }), "left"));
    storage.push(fill(1), overwrite(thirds[0]));
    storage.wait(write(whole));
    CHECK(contents(storage, whole) == std::vector{1, 1, 1, 2, 2, 2, 2, 2, 2});
}

TEST_CASE("a wait covers every part, and polling it piles nothing up", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> whole = storage.buffer<int>(6);
    const Var start = engine.var();
    Gate gate{engine, {write(start)}};
    std::vector<decltype(overwrite(whole))> parts;
    for (const Buffer<int>& part : whole.split(6)) {
        parts.push_back(overwrite(part));  // The access outlives this handle, but not the buffer.
    }
    storage.push(fill(1), parts[0]);
    storage.push([](const std::vector<View<int>>& all) { std::ranges::for_each(all, fill(2)); }, parts, read(start));
    CHECK_FALSE(storage.wait_for(whole, 0s));
    CHECK_FALSE(storage.wait_for(write(whole), 0s));
    const auto pushed = [&] {
        return detail::Internals::core(engine)->tracking.with_graph(
            [](detail::Graph& graph) { return graph.records.last_seq(); });
    };
    const std::uint64_t before = pushed();
    CHECK_FALSE((storage.wait_for(whole, 0s) || storage.wait_for(write(whole), 0s)));
    CHECK(pushed() == before);
    gate.open();
    storage.wait(write(whole));
    CHECK(contents(storage, whole) == std::vector<int>(6, 2));
    static_assert(std::is_convertible_v<View<int>, View<const int>>);
    static_assert(!std::is_convertible_v<View<const int>, View<int>>);
    static_assert(!std::is_convertible_v<HostGuard<int>, View<const int>>);
    static_assert(std::is_convertible_v<const HostGuard<int>&, View<const int>>);
}

TEST_CASE("one thread may cut a buffer while another pushes on it", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> whole = storage.buffer<int>(200);
    const auto increment = [](View<int> all) { std::ranges::for_each(all, [](int& each) { ++each; }); };
    storage.push(fill(0), overwrite(whole));
    {
        const std::jthread cutter{[&] {
            for (std::size_t index = 0; index < 200; ++index) {
                storage.push(increment, write(whole.slice(index * 7 % 200, 1)));
            }
        }};
        for (int round = 0; round < 200; ++round) {
            storage.push(increment, write(whole));
        }
    }
    CHECK(contents(storage, whole) == std::vector<int>(200, 201));
}

TEST_CASE("a host guard holds writers off, but not readers or wait_all", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> a = storage.buffer<int>(1, "a");
    storage.push(fill(1), overwrite(a));
    {
        const auto guard = storage.host_read(a);
        storage.push(ignore, read(a));
        engine.wait_all();
        storage.push(fill(2), overwrite(a));
        CHECK_FALSE(storage.wait_for(a, 5ms));
        CHECK(contains(message_of<Deadlock>([&] { storage.wait(a); }), "\"host guard\""));
        CHECK_THROWS_AS(engine.wait_all(), Deadlock);
        CHECK_THROWS_AS(contents(storage, a), Deadlock);
        CHECK(guard[0] == 1);
    }
    int in_body = 0;
    engine.push([&] { in_body = storage.host_read(a)[0]; });
    engine.wait_all();
    CHECK(in_body == 2);

    storage.push([&](View<int>) { contents(storage, a); }, write(a));
    CHECK(fails_with<Deadlock>([&] { contents(storage, a); }));
    storage.push(fill(3), overwrite(a));
    CHECK(contents(storage, a) == std::vector{3});
}

TEST_CASE("buffers, guards and pending operations may outlive the storage and the engine", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    const auto memory = std::make_shared<WatchedMemory>();
    {
        auto engine = std::make_unique<Engine>(options);
        auto storage = std::make_unique<Storage>(*engine, StorageOptions{.budget_bytes = mebi, .resource = memory});
        const Buffer<int> a = storage->buffer<int>(4);
        storage->push(fill(5), overwrite(a));
        const auto guard = storage->host_read(a);
        storage->push(ignore, read(a), overwrite(storage->buffer<int>(4)));
        Storage late{*engine, {.budget_bytes = mebi}};
        storage.reset();
        engine.reset();
        CHECK(guard[3] == 5);
        CHECK(a.split(2)[1].is_on(Device{}));
        CHECK_THROWS_AS(late.push(ignore, overwrite(late.buffer<int>(1))), std::logic_error);
    }
    CHECK(memory->live_bytes == 0);
}

TEST_CASE("overflow, a zero size, a bad alignment and a stranger's buffer have defined results", "[buffers]") {
    Engine engine{Options{.workers = 1}}, other_engine{Options{.workers = 1}};
    Storage storage{engine}, sibling{engine}, stranger{other_engine};
    CHECK_THROWS_AS(storage.buffer<double>(SIZE_MAX / 8), std::length_error);
    CHECK_THROWS_AS(storage.buffer<char>(SIZE_MAX), std::length_error);
    for (const std::size_t alignment_bytes : {std::size_t{0}, std::size_t{48}, 4 * mebi}) {
        CHECK_THROWS_AS(storage.buffer<char>(1, "a", alignment_bytes), std::invalid_argument);
    }
    CHECK(contents(storage, storage.buffer<int>(0)).empty());
    CHECK(storage.statistics().peak_live_bytes == 0);

    const auto refusal = [&](const auto&... accesses) {
        return message_of<std::invalid_argument>([&] { storage.push(ignore, accesses...); });
    };
    const Buffer<int> a = storage.buffer<int>(4, "a"), late = storage.unsized<int>("late");
    CHECK(contains(refusal(read(stranger.buffer<int>(1, "x"))), "\"x\" belongs to another engine"));
    CHECK(contains(refusal(read(sibling.buffer<int>(1, "x"))), "\"x\" belongs to another Storage"));
    CHECK(contains(refusal(read(a), read(other_engine.var("v"))), "\"v\" belongs to another engine"));
    CHECK(contains(refusal(read(Buffer<int>{})), "empty"));
    CHECK(contains(refusal(produce(a)), "fixed size"));
    CHECK(contains(refusal(read(late), produce(late)), "cannot name it again"));
    CHECK_THROWS_AS(stranger.wait(a), std::invalid_argument);
    CHECK_THROWS_AS(stranger.host_read(a), std::invalid_argument);
    CHECK_THROWS_AS(storage.host_read(Buffer<int>{}), std::invalid_argument);
    CHECK_THROWS_AS(a.slice(3, 2), std::out_of_range);
    CHECK_THROWS_AS(a.slice(1, SIZE_MAX), std::out_of_range);
    CHECK_THROWS_AS(a.split(0), std::invalid_argument);
    CHECK_THROWS_AS(late.split(2), std::invalid_argument);

    const Buffer<char> vast = storage.buffer<char>(PTRDIFF_MAX);
    storage.push(ignore, overwrite(vast));
    CHECK(fails_with<OutOfMemory>([&] { storage.wait(vast); }));
}

// ThreadSanitizer does not support threads that start in the child of a process with threads.
#ifndef __SANITIZE_THREAD__

TEST_CASE("a forked loader fills a buffer in shared memory, and has a working storage of its own", "[buffers]") {
    ON_EVERY_EXECUTOR(options);
    StartedThreads threads{options};
    Engine engine{options};
    threads.wait();
    Storage shared{engine, {.resource = shared_memory()}}, own{engine, {.budget_bytes = 1000}};
    const Var start = engine.var();
    Gate gate{engine, {write(start)}};
    own.push(ignore, overwrite(own.buffer<char>(1000)), read(start));  // Planned, and never run in the child.

    const Buffer<int> batch = shared.buffer<int>(1000);
    std::promise<std::pair<Completion, View<int>>> handed;
    shared.push_async(
        [&](Completion done, View<int> out) {
            handed.set_value({std::move(done), out});
        },
        overwrite(batch));
    CHECK_FALSE(shared.wait_for(batch, 1ms));
    auto [done, out] = handed.get_future().get();
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        const Buffer<int> decoded = own.buffer<int>(250);
        own.push(fill(9), overwrite(decoded));
        std::ranges::fill(out, own.host_read(decoded)[0]);
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    done.finish();
    CHECK(status == 0);
    CHECK(contents(shared, batch) == std::vector<int>(1000, 9));
}

#endif

}  // namespace rwflow::test
