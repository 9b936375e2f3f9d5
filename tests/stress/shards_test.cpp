// Threads that push with different locks. `random_test` moves variables between shards in every state.
#include <deque>
#include <future>
#include <latch>
#include <rwflow/replay.hpp>
#include <rwflow/storage.hpp>
#include <thread>

#include "engine/graph/internals.hpp"
#include "engine/run/core.hpp"
#include "tests/support/executors.hpp"

namespace {

using namespace rwflow;
using namespace rwflow::test;

detail::Shards& shards_of(const Engine& engine) { return detail::Internals::core(engine)->shards(); }

std::size_t home_index(const Engine& engine, const Var& var) {
    return shards_of(engine).home_of(*detail::Internals::variable(read(var))).index;
}

template <class Work>
auto on_shard(Engine& engine, std::size_t shard, Work work) {
    return std::async(std::launch::async, [&engine, shard, work] {
        shards_of(engine).assign(shard);
        return work();
    });
}

}  // namespace

TEST_CASE("a pusher on variables of its own needs no lock of another's", "[shards]") {
    Engine engine{Options{.workers = 2}};
    const Var var = engine.var();
    int count = 0;
    std::latch moved{1};
    std::latch locked{1};
    auto pusher = on_shard(engine, 1, [&] {
        engine.push([&] { ++count; }, {write(var)});
        moved.count_down();
        locked.wait();
        const Var made_here = engine.var();
        for (int turn = 0; turn < 1000; ++turn) {
            engine.push([&] { ++count; }, {write(var), overwrite(made_here)});
        }
    });
    moved.wait();
    shards_of(engine).first().lock.lock();
    locked.count_down();
    const bool finished = pusher.wait_for(60s) == std::future_status::ready;
    shards_of(engine).first().lock.unlock();
    pusher.get();
    engine.wait(var);
    CHECK(finished);
    CHECK(count == 1001);
}

TEST_CASE("nor does a pusher on buffers of its own, be they new or sliced", "[shards]") {
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    std::latch settled{1};
    std::latch locked{1};
    auto pusher = on_shard(engine, 1, [&] {
        Buffer<int> last = storage.buffer<int>(2);
        storage.push([](auto out) { out[0] = out[1] = 0; }, overwrite(last));
        settled.count_down();
        locked.wait();
        for (int turn = 0; turn < 500; ++turn) {
            const Buffer<int> next = storage.buffer<int>(2);
            storage.push([](auto in, auto out) { out[0] = out[1] = in[0] + 1; }, read(last.slice(1, 1)),
                         overwrite(next));
            last = next;
        }
        return last;
    });
    settled.wait();
    shards_of(engine).first().lock.lock();
    locked.count_down();
    const bool finished = pusher.wait_for(60s) == std::future_status::ready;
    shards_of(engine).first().lock.unlock();
    CHECK(finished);
    CHECK(storage.host_read(pusher.get())[0] == 500);
}

TEST_CASE("a pusher that keeps finding the lock held takes a shard, and gives it up if that does not help",
          "[shards]") {
    Engine engine{Options{.workers = 1}};
    const Var own = engine.var();
    for (unsigned turn = 0; turn < detail::tuning::collisions_before_split; ++turn) {
        shards_of(engine).note_collision();
    }
    engine.push([] {}, {write(own)});
    REQUIRE(home_index(engine, own) == 1);

    // Each new variable is born in its shard, and then used with one that threads share in the first.
    const Var shared = on_shard(engine, 0, [&] { return engine.var(); }).get();
    for (int turn = 0; turn < detail::tuning::shard_credit && shards_of(engine).own_index() != 0; ++turn) {
        detail::Internals::variable(read(shared))->visits.store({.shard = 0, .handovers = 5, .streak = 0});
        engine.push([] {}, {read(shared), overwrite(engine.var())});
    }
    CHECK(home_index(engine, shared) == 0);
    CHECK(shards_of(engine).own_index() == 0);
}

TEST_CASE("the serial executor never splits the graph", "[shards]") {
    Engine engine{Options{.schedule = Schedule::serial}};
    shards_of(engine).assign(3);
    CHECK(shards_of(engine).size() == 1);
}

TEST_CASE("rule 8: threads that take turns on different shards report the earliest error", "[shards]") {
    Engine engine{Options{.workers = 2}};
    shards_of(engine).assign(2);
    const auto fail = [&](const char* name) {
        engine.push([] { throw std::runtime_error{"no"}; }, {}, {.name = name});
    };
    std::latch assigned{1};
    std::latch first_pushed{1};
    auto second = on_shard(engine, 1, [&] {
        engine.push([] {});
        assigned.count_down();
        first_pushed.wait();
        fail("second");
    });
    assigned.wait();
    for (int turn = 0; turn < 100; ++turn) {
        engine.push([] {});
    }
    fail("first");
    first_pushed.count_down();
    second.get();
    CHECK(message_of<OpError>([&] { engine.wait_all(); }).starts_with("operation \"first\""));
}

TEST_CASE("rule 12: a deadlock is found through several shards", "[shards]") {
    Engine engine{Options{.workers = 2}};
    const Var a = engine.var("a");
    const Var b = engine.var("b");
    Gate gate{engine, {write(a)}};
    on_shard(engine, 1, [&] { engine.push([&] { engine.wait(b); }, {write(a)}); }).get();
    on_shard(engine, 2, [&] {
        detail::Internals::variable(read(a))->visits.store({});
        engine.push([] {}, {read(a), write(b)});
    }).get();
    CHECK(home_index(engine, a) == 2);
    gate.open();
    CHECK(contains(message_of<OpError>([&] { engine.wait_all(); }), "could never return"));
}

TEST_CASE("rule 13: the limit is on all shards together", "[shards]") {
    Engine engine{Options{.workers = 1, .max_pending_ops = 100}};
    std::vector<Var> vars;
    std::deque<Gate> gates;
    for (std::size_t shard = 0; shard < 3; ++shard) {
        on_shard(engine, shard, [&] {
            gates.emplace_back(engine, std::array{write(vars.emplace_back(engine.var()))});
        }).get();
    }
    int accepted = 0;
    for (int round = 0; round < 5; ++round) {
        for (std::size_t shard = 0; shard < 3; ++shard) {
            on_shard(engine, shard, [&] {
                for (int turn = 0; turn < 10; ++turn) {
                    accepted += engine.try_push([] {}, {write(vars[shard])}) ? 1 : 0;
                }
            }).get();
        }
    }
    CHECK(accepted == 97);
}

TEST_CASE("rule 13: launches of a replay from another shard wait for room", "[shards]") {
    Engine engine{Options{.workers = 1, .max_pending_ops = 100, .stall_interval = 1h}};
    shards_of(engine).assign(1);
    const Var var = engine.var();
    const Resource one = engine.resource(1);  // So that it is pushed on its own.
    const Replay replay = capture(
        engine, [&] { engine.push([] { std::this_thread::sleep_for(50us); }, {write(var)}, {.resources = {one}}); });
    std::uint64_t most_pending = 0;
    for (std::uint64_t launches = 1; launches <= 1000; ++launches) {
        replay.launch();
        most_pending = std::max(most_pending, launches - var.version());
    }
    CHECK(most_pending <= 101);
}

TEST_CASE("a variable that is pulled both ways seldom moves", "[shards]") {
    Engine engine{Options{.workers = 1}};
    const Var shared = on_shard(engine, 1, [&] { return engine.var(); }).get();
    const Var own = engine.var();
    int moves = 0;
    for (int turn = 0; turn < 2000; ++turn) {
        detail::Internals::variable(read(shared))->visits.store({.shard = 1, .handovers = 5, .streak = 0});
        engine.push([] {}, {read(own), read(shared)});
        const std::size_t before = home_index(engine, own);
        engine.push([] {}, {read(own)});
        moves += home_index(engine, own) != before ? 1 : 0;
    }
    CHECK(moves < 10);
}

TEST_CASE("a part that names a step of another shard keeps its buffer under every lock", "[shards]") {
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    const Buffer<int> buffer = storage.buffer<int>(2);
    const Buffer<int> half = buffer.slice(0, 1);
    detail::Variable& variable = *read(buffer).buffer;
    const auto push_from = [&](std::size_t shard, auto... accesses) {
        on_shard(engine, shard, [&] {
            variable.visits.store({static_cast<std::uint8_t>(shard), 0, UINT16_MAX});
            storage.push([](auto... /*views*/) {}, accesses...);
        }).get();
    };
    std::latch pushed{1};
    storage.push([&](View<int> /*all*/) { pushed.wait(); }, overwrite(buffer));
    push_from(0, commute(half));
    push_from(0, commute(half));
    push_from(1, read(buffer));  // Its step, which ends the run, becomes the writer of the first shard's part.
    pushed.count_down();
    engine.wait_all();
    push_from(0, read(half));
    CHECK(int{variable.home} == int{detail::Variable::mixed});

    engine.wait_all();  // The part goes with its last record.
    push_from(0, read(half));
    CHECK(int{variable.home} == 0);
}

TEST_CASE("racing pushers with a shared variable lose no order", "[shards]") {
    constexpr int pushers = 4;
    constexpr int turns = 3000;
    Engine engine{Options{.workers = 3, .max_pending_ops = 512}};
    const Var shared = engine.var();
    std::int64_t total = 0;
    std::vector<std::future<int>> counts;
    counts.reserve(pushers);
    for (std::size_t shard = 0; shard < pushers; ++shard) {
        counts.push_back(on_shard(engine, shard, [&] {
            const Var own = engine.var();
            int count = 0;
            for (int turn = 0; turn < turns; ++turn) {
                engine.push([&count, turn] { count += count == turn ? 1 : 0; }, {write(own)});
                if (turn % 50 == 0) {
                    engine.push([&] { total += count; }, {read(own), write(shared)});
                }
                if (turn % 700 == 0) {
                    engine.wait_all();
                }
            }
            engine.wait(write(own));
            return count;
        }));
    }
    for (std::future<int>& count : counts) {
        CHECK(count.get() == turns);
    }
    engine.wait(shared);
    CHECK(total == pushers * (turns / 50) * (turns - 50 + 2) / 2);
}
