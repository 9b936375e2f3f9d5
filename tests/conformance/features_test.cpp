// What the rules leave open: resources, the blocking lane, loops, closures, contexts and options.
#include <array>
#include <cstdlib>
#include <latch>
#include <map>
#include <random>
#include <set>

#include "tests/conformance/spread_engine.hpp"

namespace rwflow::test {
namespace {

class SetVariable {
public:
    SetVariable(const char* name, const char* value) : name_{name} { setenv(name, value, 1); }
    SetVariable(const SetVariable&) = delete;
    SetVariable& operator=(const SetVariable&) = delete;
    ~SetVariable() { unsetenv(name_); }

private:
    const char* name_;
};

template <std::size_t Size, std::size_t Alignment>
bool survives_the_push(Engine& engine) {
    struct alignas(Alignment) Payload {
        std::array<unsigned char, Size> bytes;
    };
    Payload payload{};
    payload.bytes.fill(0x5a);
    bool plain = false, with_destructor = false;
    const auto intact = [](const Payload& copy) {
        return reinterpret_cast<std::uintptr_t>(&copy) % Alignment == 0 && std::ranges::count(copy.bytes, 0x5a) == Size;
    };
    engine.push([&plain, intact, payload] { plain = intact(payload); });
    engine.push([&, payload, text = std::string(99, 'x')] { with_destructor = intact(payload) && text.size() == 99; });
    engine.wait_all();
    return plain && with_destructor;
}

}  // namespace

TEST_CASE("a counted resource admits its number of operations, and no more", "[resources][cpu]") {
    Engine engine{Options{.workers = 8}};
    const Resource three = engine.resource(3), one = engine.resource(1);
    Crowd on_three, on_one;
    std::latch three_at_once{3};
    for (int i = 0; i < 3; ++i) {
        engine.push([&] { three_at_once.arrive_and_wait(); }, {}, {.resources = {three, three}});
    }
    engine.wait_all();
    for (int i = 0; i < 500; ++i) {
        engine.push([&] { on_three.visit(); }, {}, {.resources = {three}});
        engine.push([&] { on_three.visit(), on_one.visit(); }, {}, {.resources = {three, one}});
        engine.push([&] { on_one.visit(), on_three.visit(); }, {}, {.resources = {one, three}});
    }
    engine.wait_all();
    CHECK(on_three.most <= 3);
    CHECK(on_one.most == 1);
    CHECK_THROWS_AS(engine.resource(0), std::invalid_argument);
    CHECK_THROWS_AS(ResourceList({one, one, one, one, one}), std::invalid_argument);
}

TEST_CASE("a unit is held until the operation ends, however it ends; waiting for it holds no worker", "[resources]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Resource one = engine.resource(1);
    const Var a = engine.var(), b = engine.var();
    std::optional<Completion> holder;
    std::atomic<bool> held{false};
    engine.push_async([&](Completion done) { holder = std::move(done), held = true; }, {}, {.resources = {one}});
    spin_until([&] { return !engine.wait_all_for(0s) && held; });
    engine.push(throws("bad"), {write(a)}, {.resources = {one}});
    engine.push(nothing, {write(b)});
    engine.wait(b);
    CHECK_FALSE(engine.wait_for(a, 2ms));
    holder->finish();
    engine.push(nothing, {write(a)}, {.resources = {one}});
    engine.push(nothing, {overwrite(a)}, {.resources = {one}});
    CHECK_NOTHROW(engine.wait(a));
    CHECK_THROWS_AS(engine.wait_all(), OpError);
}

// The holders are asynchronous, so the test decides when each ends.
TEST_CASE("operations with several claims never share a unit, and wait only for units that are held",
          "[resources][cpu]") {
    std::mt19937 random{static_cast<unsigned>(GENERATE(range(0, 12)))};
    Engine engine{Options{.workers = GENERATE(1, 3)}};
    const Resource two = engine.resource(2);
    std::vector<Var> vars(3 + random() % 4);
    std::ranges::generate(vars, [&] { return engine.var(); });
    const std::size_t resource = vars.size();

    std::mutex mutex;  // Guards all below.
    std::vector<std::set<std::size_t>> needs(150);
    std::set<std::size_t> waiting;
    std::map<std::size_t, Completion> holders;
    std::vector<int> free_units(vars.size(), 1);
    free_units.push_back(2);
    bool shared = false;
    for (std::size_t id = 0; id < needs.size(); ++id) {
        std::vector<Access> accesses;
        for (std::size_t count = 1 + random() % 3; count > 0; --count) {
            const std::size_t claim = random() % free_units.size();
            if (needs[id].insert(claim).second && claim != resource) {
                accesses.push_back(commute(vars[claim]));
            }
        }
        const auto start = [&, id](Completion done) {
            const std::lock_guard guard{mutex};
            for (const std::size_t claim : needs[id]) {
                shared |= --free_units[claim] < 0;
            }
            waiting.erase(id);
            holders[id] = std::move(done);
        };
        {
            const std::lock_guard guard{mutex};
            waiting.insert(id);
        }
        engine.push_async(start, accesses, {.resources = {needs[id].contains(resource) ? two : Resource{}}});
    }
    const auto lacks_a_unit = [&](std::size_t id) {
        return std::ranges::any_of(needs[id], [&](std::size_t claim) { return free_units[claim] <= 0; });
    };
    for (std::size_t ended = 0; ended < needs.size(); ++ended) {
        spin_until([&] {
            const std::lock_guard guard{mutex};
            return std::ranges::all_of(waiting, lacks_a_unit);
        });
        std::unique_lock lock{mutex};
        auto holder = holders.extract(std::next(holders.begin(), static_cast<long>(random() % holders.size())));
        for (const std::size_t claim : needs[holder.key()]) {
            ++free_units[claim];
        }
        lock.unlock();
        holder.mapped().finish();
    }
    engine.wait_all();
    CHECK_FALSE(shared);
}

TEST_CASE("commutes on overlapping sets of variables lose no update", "[resources]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    std::vector<Var> vars(GENERATE(3, 12));
    std::ranges::generate(vars, [&] { return engine.var(); });
    std::vector<int> sums(vars.size()), expected(vars.size());
    std::mt19937 random;
    for (int i = 0; i < 3000; ++i) {
        const std::size_t a = random() % vars.size(), b = random() % vars.size();
        const std::size_t c = i % 4 == 0 ? random() % vars.size() : a;
        ++expected[a], ++expected[b], ++expected[c];
        engine.push([&, a, b, c] { ++sums[a], ++sums[b], ++sums[c]; },
                    {commute(vars[a]), commute(vars[b]), commute(vars[c])});
    }
    engine.wait_all();
    CHECK(sums == expected);
}

TEST_CASE("the blocking lane holds no compute worker, and keeps to its limit", "[lanes][cpu]") {
    Engine engine{Options{.workers = 1, .blocking_threads = 3}};
    const Var a = engine.var();
    std::latch all_blocked{4};
    std::atomic<int> on_worker{0};
    Crowd crowd;
    for (int i = 0; i < 3; ++i) {
        engine.push([&] { all_blocked.arrive_and_wait(); }, {}, {.lane = Lane::blocking});
    }
    engine.push([&] { all_blocked.arrive_and_wait(); });
    for (int i = 0; i < 200; ++i) {
        engine.push([&](Context& context) { on_worker += context.worker() == 0 ? 1 : 0, crowd.visit(); }, {read(a)},
                    {.lane = Lane::blocking});
        if (i % 20 == 0) {
            engine.push([&](Context& context) { on_worker += context.worker() == 0 ? 1000 : 0; }, {write(a)});
        }
    }
    engine.wait_all();
    CHECK(on_worker == 10'000);
    CHECK(crowd.most <= 3);
}

TEST_CASE("parallel_for covers each index once, also nested and outside an operation", "[loops]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    std::vector<std::vector<int>> hits(20, std::vector<int>(1001));
    const auto fill = [](std::vector<int>& row) {
        parallel_for(5, 5, [&](std::size_t i) { row[i] += 100; });
        parallel_for(0, 11, [&](std::size_t block) {
            const auto range = [&](std::size_t begin, std::size_t end) {
                std::for_each(row.begin() + begin, row.begin() + end, [](int& hit) { ++hit; });
            };
            parallel_for(block * 91, block * 91 + 91, range, 8);
        });
    };
    fill(hits[0]);
    for (std::size_t row = 1; row < hits.size(); ++row) {
        engine.push([&, row] { fill(hits[row]); }, {}, {.lane = row % 3 == 0 ? Lane::blocking : Lane::compute});
    }
    engine.wait_all();
    CHECK(hits == std::vector(20, std::vector<int>(1001, 1)));
}

// A loop that was short is divided in another way the next time.
TEST_CASE("a parallel_for that is repeated covers each index once, whatever its length and grain", "[loops][cpu]") {
    Engine engine{Options{.workers = GENERATE(1, 2, 3, 7)}};
    const Lane lane = GENERATE(Lane::compute, Lane::blocking);
    const std::size_t first = GENERATE(std::size_t{0}, SIZE_MAX - 2000);
    std::atomic<int> wrong{0};
    const auto repeat = [&] {
        std::mt19937 random;
        for (int round = 0; round < 300; ++round) {
            std::vector<char> hits(2 + random() % (round % 2 == 0 ? 12 : 1998));
            const std::size_t grain = 1 + random() % 3 * 3;
            const auto range = [&](std::size_t begin, std::size_t end) {
                wrong += 2 * (end - begin) < std::min(grain, hits.size()) ? 1 : 0;
                std::for_each(hits.begin() + (begin - first), hits.begin() + (end - first), [](char& hit) { ++hit; });
            };
            parallel_for(first, first + hits.size(), range, grain);
            wrong += hits != std::vector<char>(hits.size(), 1) ? 1 : 0;
        }
    };
    engine.push(repeat, {}, {.lane = lane});
    engine.push(repeat);
    engine.wait_all();
    CHECK(wrong == 0);
}

TEST_CASE("a parallel_for that has been short still gets every idle worker", "[loops][cpu]") {
    Engine engine{Options{.workers = 6}};
    std::atomic<int> meetings{0};
    engine.push([&] {
        for (int round = 0; round < 100; ++round) {
            std::latch together{6};
            parallel_for(0, 6, [&](std::size_t) {
                if (round % 10 == 9) {
                    together.arrive_and_wait(), ++meetings;
                }
            });
        }
    });
    engine.wait_all();
    CHECK(meetings == 60);
}

TEST_CASE("a worker that helps with one loop after another still runs operations", "[loops][cpu]") {
    Engine engine{Options{.workers = 2}};
    std::atomic<int> loops{0};
    std::atomic<bool> stop{false};
    engine.push([&] {
        for (; !stop; ++loops) {
            parallel_for(0, 64, [](std::size_t) {});
        }
    });
    spin_until([&] { return loops > 1000; });
    engine.push([&] { stop = true; });
    CHECK(engine.wait_all_for(15s));
    stop = true;
}

TEST_CASE("parallel_for uses every idle worker, and no other thread", "[loops][cpu]") {
    Engine engine{Options{.workers = 4}};
    for (int round = 0; round < 20; ++round) {
        std::latch together{4};
        std::array<int, 4> workers{};
        engine.push([&](Context& context) {
            parallel_for(0, 4, [&](std::size_t i) { together.arrive_and_wait(), workers[i] = context.worker(); });
        });
        engine.wait_all();
        CHECK(std::set(workers.begin(), workers.end()) == std::set{0, 1, 2, 3});
    }
}

TEST_CASE("a worker leaves a loop once all of it has started", "[loops]") {
    Engine engine{Options{.workers = 2}};
    std::latch both_in{2}, other_ran{1};
    engine.push([&](Context& context) {
        const int leader = context.worker();
        parallel_for(0, 2, [&](std::size_t) {
            both_in.arrive_and_wait();
            if (context.worker() == leader) {
                engine.push([&] { other_ran.count_down(); });
                other_ran.wait();
            }
        });
    });
    engine.wait_all();
    CHECK(other_ran.try_wait());
}

TEST_CASE("no operation runs nested in a loop, even where an iteration waits", "[loops]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    static thread_local int depth = 0;
    std::atomic<int> nested{0}, runs{0};
    const auto check = [&] { nested += depth, ++runs; };
    for (int i = 0; i < 20; ++i) {
        engine.push([&] {
            check();
            ++depth;
            parallel_for(0, 8, [&](std::size_t) {
                const Var a = engine.var();
                ++depth;
                engine.push(check, {write(a)});
                engine.wait(a);
                --depth;
            });
            --depth;
        });
    }
    engine.wait_all();
    CHECK(nested == 0);
    CHECK(runs == 20 * 9);
}

TEST_CASE("if iterations throw, the operation fails with one of their exceptions", "[loops]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const auto fail_some = [](std::size_t i) {
        if (i % 100 == 99) {
            throw std::out_of_range{"iteration"};
        }
    };
    for (int round = 0; round < 10; ++round) {
        engine.push([&] { parallel_for(0, 1000, fail_some); });
        CHECK(fails_with<std::out_of_range>([&] { engine.wait_all(); }));
    }
}

TEST_CASE("closures of any size and alignment arrive intact", "[closures]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    CHECK(survives_the_push<1, 1>(engine));
    CHECK(survives_the_push<32, 16>(engine));
    CHECK(survives_the_push<8, 32>(engine));
    CHECK(survives_the_push<300, 8>(engine));
    CHECK(survives_the_push<5000, 1024>(engine));
    CHECK(survives_the_push<1'100'000, 8>(engine));
}

TEST_CASE("a push whose closure cannot be copied has no effect", "[closures]") {
    struct Body {
        Body() = default;
        Body(const Body& /*other*/) { throw std::length_error{"copy"}; }
        void operator()() const {}
    };
    ON_EVERY_EXECUTOR(options);
    options.max_pending_ops = 2;
    Engine engine{options};
    const Var a = engine.var();
    const Body body;
    for (int i = 0; i < 5; ++i) {
        CHECK_THROWS_AS(engine.try_push(body, {write(a)}, {.name = std::string(100, 'x')}), std::length_error);
    }
    engine.wait_all();
    CHECK(a.version() == 0);
}

TEST_CASE("scratch memory is aligned, and a body's own until it returns", "[context]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    std::atomic<int> faults{0};
    const auto use = [&](Context& context, std::size_t size_bytes, std::byte value, auto&& meanwhile) {
        const auto block = context.scratch(size_bytes);
        std::ranges::fill(block, value);
        meanwhile();
        const bool aligned = reinterpret_cast<std::uintptr_t>(block.data()) % 64 == 0;
        faults += aligned && static_cast<std::size_t>(std::ranges::count(block, value)) == size_bytes ? 0 : 1;
    };
    for (std::size_t size_bytes = 1; size_bytes < 300'000; size_bytes *= 7) {
        engine.push([&, size_bytes](Context& context) {
            use(context, size_bytes, std::byte{1}, [&] {
                const Var a = engine.var();
                engine.push([&](Context& inner) { use(inner, 70'000, std::byte{2}, nothing); }, {write(a)});
                engine.wait(a);
                parallel_for(0, 8, [&](std::size_t i) { use(context, 100, std::byte(3 + i), nothing); });
            });
        });
    }
    engine.wait_all();
    CHECK(faults == 0);
}

TEST_CASE("each thread runs the hooks once, and a hook that throws is logged", "[options][cpu]") {
    std::mutex mutex;
    std::multiset<int> started, stopped;
    Options options{.workers = 3};
    LogBook log{options};
    options.on_worker_start = [&](int worker) {
        const std::lock_guard guard{mutex};
        started.insert(worker);
    };
    options.on_worker_stop = [&](int worker) {
        const std::lock_guard guard{mutex};
        stopped.insert(worker);
        throw std::runtime_error{"from the hook"};
    };
    Engine{options}.push(nothing, {}, {.lane = Lane::blocking});
    CHECK(started == std::multiset{0, 1, 2, 3});
    CHECK(stopped == started);
    CHECK(contains(log.text(), "on_worker_stop failed on worker 2: from the hook"));
}

TEST_CASE("options in code win over the environment, but for RWFLOW_SCHEDULE", "[options]") {
    const SetVariable workers{"RWFLOW_WORKERS", " 3\r"};
    CHECK(Engine{}.workers() == 3);
    CHECK(Engine{Options{.workers = 2}}.workers() == 2);
    const SetVariable schedule{"RWFLOW_SCHEDULE", GENERATE("serial", "seed:18446744073709551615")};
    CHECK(Engine{Options{.workers = 2}}.reproducible());
}

TEST_CASE("a bad setting is an error that names it", "[options]") {
    const auto refusal = [](const Options& options) {
        return message_of<std::invalid_argument>([&] { const Engine engine{options}; });
    };
    const std::vector<std::pair<const char*, const char*>> bad{
        {"RWFLOW_WORKERS", "many"}, {"RWFLOW_WORKERS", "0"},      {"RWFLOW_WORKERS", "-1"},
        {"RWFLOW_WORKERS", "2x"},   {"RWFLOW_WORKERS", "99999"},  {"RWFLOW_SCHEDULE", "seed:"},
        {"RWFLOW_LOG", "loud"},     {"RWFLOW_SCHEDULE", "random"}};
    for (const auto& [name, value] : bad) {
        const SetVariable variable{name, value};
        CHECK(contains(refusal({}), std::string{name} + " is \"" + value + '"'));
    }
    CHECK(contains(refusal({.workers = -1}), "Options::workers is -1"));
    CHECK(contains(refusal({.blocking_threads = 0}), "blocking_threads"));
    CHECK(contains(refusal({.max_pending_ops = 0}), "max_pending_ops"));
    CHECK(contains(refusal({.stall_interval = 0ms}), "stall_interval"));
    CHECK(contains(refusal({.stack_bytes = 100}), "stack_bytes"));
#ifndef __SANITIZE_THREAD__  // Its pthread_create does not return this error.
    CHECK_THROWS_AS(Engine(Options{.stack_bytes = std::size_t{1} << 60}), std::system_error);
#endif
}

TEST_CASE("devices have names, and with or without CUDA a missing GPU says what to do", "[options]") {
    Engine engine{Options{.workers = 1}};
    CHECK(engine.device("cpu") == Device{});
    for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:0x", "cuda:99999999999"}) {
        CHECK(contains(message_of<std::invalid_argument>([&] { static_cast<void>(engine.device(name)); }), "cuda:0"));
    }
    const GpuReport report = find_gpus();
    CHECK(report.gpus.empty() != report.problem.empty());
    const std::string missing = "cuda:" + std::to_string(report.gpus.size());
    CHECK(contains(message_of<GpuError>([&] { static_cast<void>(engine.device(missing)); }),
                   "cannot use " + missing + ": " + report.problem));
    CHECK(contains(message_of<std::invalid_argument>([] { const Engine bad{Options{.gpu_streams = 0}}; }),
                   "gpu_streams"));
}

}  // namespace rwflow::test
