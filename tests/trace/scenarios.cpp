// Programs whose traces test_trace.py reads: `scenarios NAME`, with RWFLOW_TRACE set.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <future>
#include <iostream>
#include <map>
#include <mutex>
#include <random>
#include <rwflow/rwflow.hpp>
#include <thread>

#include "engine/base/region.hpp"

namespace {

using namespace rwflow;  // NOLINT(google-build-using-namespace)
using namespace std::chrono_literals;

void nothing() {}

template <class Condition>
void await(Condition&& condition) {
    while (!condition()) {
        std::this_thread::sleep_for(1ms);
    }
}

bool says(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

bool trace_has(std::string_view part) {
    std::ifstream file{std::getenv("RWFLOW_TRACE"), std::ios::binary};  // NOLINT(concurrency-mt-unsafe)
    return says({std::istreambuf_iterator<char>{file}, {}}, part);
}

void wait_ignoring_errors(Engine& engine) {
    try {
        engine.wait_all();
    } catch (const OpError&) {  // NOLINT(bugprone-empty-catch): the trace has it.
    }
}

/// Returns once both workers have got past what was ready before, and so have noted what they could not start.
void let_workers_catch_up(Engine& engine) {
    const auto arrived = std::make_shared<std::atomic<int>>(0);
    const auto all_there = [arrived] { return *arrived == 2; };
    for (int worker = 0; worker < 2; ++worker) {
        engine.push([=] { ++*arrived, await(all_there); }, {}, {.name = "behind it in the queue", .priority = -1});
    }
    await(all_there);
}

/// One of each thing that a trace can hold, but for GPUs and loops.
void tour() {
    Engine engine{Options{.workers = 2}};
    const Var input = engine.var("input");
    const Var left = engine.var("left");
    const Var right = engine.var("right");
    const Var broken = engine.var("bad \xff name");
    const Resource disk = engine.resource(1, "disk");

    std::promise<Completion> loading;
    engine.push_async([&](Completion done) { loading.set_value(std::move(done)); }, {overwrite(input)},
                      {.name = "load", .resources = {disk}});
    Completion loaded = loading.get_future().get();
    engine.push(nothing, {}, {.name = "second on disk", .resources = {disk}});
    engine.push([] { std::this_thread::sleep_for(3ms); }, {read(input), write(left)}, {.name = "left"});
    engine.push([&] { engine.push(nothing, {}, {.name = "child"}); }, {read(input), write(right)}, {.name = "right"});
    engine.push(nothing, {read(left), read(right), write(input)}, {.name = "join"});
    let_workers_catch_up(engine);
    engine.wait_for(input, 20ms);
    loaded.finish();
    engine.wait(input);

    const Var marker = engine.var("marker");
    await([] { return trace_has("marker"); });
    engine.push(nothing, {read(input)}, {.name = "long after"});
    engine.push([] { throw std::runtime_error{"no data\n"}; }, {write(broken)}, {.name = "</script>\"\xc3\x28"});
    engine.push(nothing, {read(broken)}, {.lane = Lane::blocking, .location = {"script.py", 7}});
    wait_ignoring_errors(engine);

    Storage storage{engine, {.budget_bytes = 6000}};
    const auto copy = [](void* to, const void* from, std::size_t size_bytes) { std::memcpy(to, from, size_bytes); };
    const Device far =
        storage.add_device({.name = "far", .resource = host_memory(), .copy_in = copy, .copy_out = copy});
    std::promise<Completion> filling;
    {
        const Buffer<char> first = storage.buffer<char>(4000, "first");
        storage.push_async(
            {.name = "fill"}, [&](Completion done, View<char>) { filling.set_value(std::move(done)); },
            overwrite(first));
        storage.push(
            {.name = "use far", .device = far}, [](View<const char>) {}, read(first.slice(0, 1000)));
    }
    const Buffer<char> second = storage.buffer<char>(4000, "second");
    storage.push(
        {.name = "needs memory"}, [](View<char>) {}, overwrite(second));
    Completion filled = filling.get_future().get();
    await([&] { return says(storage.explain(second), "byte budget"); });
    let_workers_catch_up(engine);
    filled.finish();
    engine.wait_all();
}

/// Prints the accesses of each push, which several rounds of the writer and a small backlog cut into pieces.
void random_program() {
    Engine engine{Options{.workers = 3, .max_pending_ops = 64}};
    std::vector<Var> vars(12);
    std::ranges::generate(vars, [&] { return engine.var(); });
    std::mt19937 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (int index = 0; index < 3000; ++index) {
        std::vector<Access> accesses;
        for (std::size_t var = random() % 8; var < vars.size(); var += 1 + random() % 8) {
            const auto mode = static_cast<AccessMode>(random() % 2 == 0 ? 0 : random() % 3);
            accesses.emplace_back(vars[var], mode);
            std::cout << 4 * (var + 1) + static_cast<std::size_t>(mode) << ' ';
        }
        std::cout << '\n';
        const auto pause = index % 500 == 0 ? 25ms : 0ms;
        engine.push([pause] { std::this_thread::sleep_for(pause); }, accesses, {.name = "op " + std::to_string(index)});
    }
}

/// Slices, boxes of a grid of 4 by 4 bytes, and wraps.
void parts() {
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    const auto push = [&](std::string_view name, const auto&... accesses) {
        storage.push(
            {.name = name}, [](auto...) {}, accesses...);
    };
    const Buffer<char> row = storage.buffer<char>(16, "row");
    push("left", overwrite(row.slice(0, 8)));
    push("right", overwrite(row.slice(8, 8)));
    push("inside left", read(row.slice(2, 4)));
    push("whole row", read(row));

    const Buffer<char> grid = storage.buffer<char>(16, "grid");
    const auto column = [](std::size_t index) {
        return detail::Region::box(index, 1, std::array{detail::Region::Dimension{4, 4}});
    };
    push("column 0", detail::Buffers::in_box(overwrite(grid), column(0)));
    push("column 1", detail::Buffers::in_box(overwrite(grid), column(1)));
    push("cell", read(row.slice(12, 1)), read(grid.slice(5, 1)));

    std::array<char, 16> memory{};
    const auto wrap = [&](std::size_t first, std::size_t count, std::string_view name) {
        return storage.wrap(std::span<char>{memory}.subspan(first, count), name);
    };
    const Buffer<char> front = wrap(0, 8, "front");
    push("alone", write(front));
    push("still alone", write(front));
    push("dropped", write(wrap(8, 8, "back")));
    engine.wait_all();
    const Buffer<char> middle = wrap(4, 8, "middle");
    push("across", read(middle));
    push("apart", write(front.slice(0, 4)));
    push("overlapping", write(front.slice(6, 2)));
    engine.wait_all();
}

/// Several threads push, wait inside bodies and run loops.
void crowd() {
    Engine engine{Options{.workers = 2}};
    const Var shared = engine.var("shared");
    std::vector<std::jthread> threads(3);
    for (std::jthread& thread : threads) {
        thread = std::jthread{[&] {
            for (int index = 0; index < 300; ++index) {
                engine.push(nothing, {commute(shared)});
                engine.push([&] {
                    const Var inner = engine.var("inner");
                    engine.push(nothing, {write(inner)}, {.lane = Lane::blocking});
                    engine.wait(inner);
                });
            }
        }};
    }
}

void loop() {
    Engine engine{Options{.workers = 2}};
    std::atomic<int> inside{0};
    const auto meet = [&](std::size_t, std::size_t) {
        ++inside;
        await([&] { return inside >= 2; });
    };
    engine.push([&] { parallel_for(0, 64, meet); }, {}, {.name = "loop"});
}

void coroutine() {
    Engine engine{Options{.workers = 1}};
    const Var input = engine.var("input");
    engine.push(
        [&]() -> Task<> {
            engine.push(nothing, {write(input)}, {.name = "load"});
            co_await engine.ready(input);
        },
        {}, {.name = "parse"});
    engine.wait_all();
}

/// An operation stays pending while more than the writer's window go by, and one names very many variables.
void outliers() {
    Engine engine{Options{.workers = 2}};
    const Var slow = engine.var("slow");
    const Var quick = engine.var("quick");
    std::promise<Completion> started;
    engine.push_async([&](Completion done) { started.set_value(std::move(done)); }, {write(slow)}, {.name = "slow"});
    engine.push(nothing, {read(slow)}, {.name = "after slow"});
    for (int index = 0; index < 34000; ++index) {
        engine.clear_error(quick);
        index % 16 == 15 || index > 32700 ? engine.push(nothing, {write(quick)}) : void();
    }
    std::vector<Var> vars(5000);
    std::vector<Access> accesses;
    accesses.reserve(vars.size());
    for (Var& var : vars) {
        accesses.push_back(write(var = engine.var()));
    }
    engine.push(nothing, accesses, {.name = std::string(5000, 'w')});
    started.get_future().get().finish();
}

void replay() {
    Engine engine{Options{.workers = 2}};
    const Var var = engine.var();
    const Replay both = capture(engine, [&] {
        engine.push(nothing, {write(var)}, {.name = "first"});
        engine.push(nothing, {write(var)}, {.name = "second"});
    });
    for (int launch = 0; launch < 3; ++launch) {
        both.launch();
    }
}

/// Prints the peak memory in KiB, after a fifth of its operations and at the end.
void long_run() {
    Engine engine{Options{.workers = 2}};
    const Var read_only = engine.var("read only");
    for (int index = 1; index <= 1'500'000; ++index) {
        engine.push(nothing, {read(read_only), write(engine.var())}, {.name = std::to_string(index)});
        if (rusage usage{}; (index == 300'000 || index == 1'500'000) && getrusage(RUSAGE_SELF, &usage) == 0) {
            std::cout << usage.ru_maxrss << '\n';
        }
    }
}

/// Prints the peak memory halfway and at the end, for slices and wraps that are each used once.
void long_run_of_parts() {
    constexpr std::size_t count = 200'000;
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    std::vector<char> sliced(count);
    std::vector<char> wrapped(count);
    const Buffer<char> whole = storage.wrap(std::span{sliced});
    for (std::size_t index = 1; index <= count; ++index) {
        storage.push([](View<char>, View<char>) {}, write(whole.slice(index - 1, 1)),
                     write(storage.wrap(std::span{wrapped}.subspan(index - 1, 1))));
        if (rusage usage{}; index % (count / 2) == 0 && getrusage(RUSAGE_SELF, &usage) == 0) {
            std::cout << usage.ru_maxrss << '\n';
        }
    }
    engine.wait_all();
}

void crash() {
    Engine engine{Options{.workers = 2}};
    const Var var = engine.var("x");
    engine.push(nothing, {write(var)}, {.name = "before"});
    engine.push(
        [&] {
            const Var marker = engine.var("marker");
            await([] { return trace_has("marker"); });
            kill(getpid(), SIGKILL);
        },
        {write(var)}, {.name = "fatal"});
}

void run_one(Engine& engine, std::string_view name) {
    engine.push(nothing, {}, {.name = name});
    engine.wait_all();
}

void engines() {
    {
        Engine first{Options{.workers = 1}};
        Engine beside{Options{.workers = 1}};
        run_one(first, "first");
        run_one(beside, "beside");
    }
    Engine later{Options{.workers = 1}};
    run_one(later, "later");
}

void forks() {
    const auto in_child = [](auto&& work) {
        const pid_t child = fork();
        if (child == 0) {
            work();
            _exit(0);
        }
        if (int status = 0; waitpid(child, &status, 0) != child || status != 0) {
            throw std::runtime_error{"a child failed"};
        }
    };
    const auto own_engine = [](std::string_view name) {
        Engine own{Options{.workers = 1}};
        run_one(own, name);
    };
    in_child([&] { own_engine("early child"); });
    Engine engine{Options{.workers = 1, .watchdog = 100s}};
    run_one(engine, "parent");
    in_child([&] {
        run_one(engine, "inherited");
        engine.shutdown(1s);
        own_engine("child");
    });
    run_one(engine, "parent");
}

/// Two engines that are given one file in code.
void by_option() {
    const Options options{.workers = 1, .trace = "option.pftrace"};
    Engine first{options};
    Engine second{options};
    run_one(first, "first");
    run_one(second, "second");
}

void full_disk() {
    const rlimit limit{20000, 20000};
    if (setrlimit(RLIMIT_FSIZE, &limit) != 0) {
        throw std::runtime_error{"cannot limit the size of files"};
    }
    Engine engine{Options{.workers = 2}};
    int count = 0;
    const Var var = engine.var();
    for (int index = 0; index < 60000; ++index) {
        engine.push([&] { ++count; }, {write(var)});
    }
    engine.wait_all();
    std::cout << count << '\n';
}

/// Its trace is a pipe that nobody reads until it has printed.
void stall() {
    Engine engine{Options{.workers = 1, .max_pending_ops = 1'000'000}};
    const Var var = engine.var("x");
    std::promise<Completion> started;
    engine.push_async([&](Completion done) { started.set_value(std::move(done)); }, {write(var)});
    Completion gate = started.get_future().get();
    std::atomic<bool> enough{false};
    const std::jthread pusher{[&] {
        for (int index = 0; !enough; ++index) {
            engine.push(nothing, {write(var)}, {.name = std::string(500, 'n') + std::to_string(index)});
        }
    }};
    // The names of so many are more than a pipe holds.
    for (std::uint64_t last = 0; last < 200 || last != engine.counters().pushed;) {
        last = engine.counters().pushed;
        std::this_thread::sleep_for(100ms);
    }
    enough = true;
    std::cout << engine.explain(var).substr(0, 13) << std::endl;
    gate.finish();
}

// The body holds its worker until the trace has found it waiting for the lock: field 37 is 2.
void locked_out() {
    Engine engine{Options{.workers = 1}};
    std::mutex mutex;
    std::unique_lock lock{mutex};
    engine.push([&] { const std::lock_guard guard{mutex}; }, {});
    await([] { return trace_has("\xa8\x02\x02"); });
    lock.unlock();
    engine.wait_all();
}

void gpu() {
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    const Device device = engine.device("cuda:0");
    const Buffer<char> input = storage.buffer<char>(4096, "input");
    const Buffer<char> output = storage.buffer<char>(512, "output");
    storage.push(
        {.name = "prepare"}, [](View<char> out) { std::ranges::fill(out, 1); }, overwrite(input));
    storage.push(
        {.name = "kernel", .device = device}, [](View<const char>, View<char>) {}, read(input), overwrite(output));
    storage.push_async(
        {.name = "async kernel", .device = device}, [](Completion done, View<char>) { done.finish(); }, write(output));
    storage.push(
        {.name = "check"}, [](View<const char>) {}, read(output));
    engine.wait_all();
    storage.push(
        {.name = "failing", .device = device}, [](View<char>) { throw std::runtime_error{"no kernel"}; },
        write(output));
    storage.push(
        {.name = "after it", .device = device}, [](View<char>) {}, write(output));
    wait_ignoring_errors(engine);
}

}  // namespace

int main(int count, char** arguments) {
    const std::map<std::string_view, void (*)()> scenarios{{"tour", tour},
                                                           {"stall", stall},
                                                           {"replay", replay},
                                                           {"random", random_program},
                                                           {"crowd", crowd},
                                                           {"loop", loop},
                                                           {"coroutine", coroutine},
                                                           {"outliers", outliers},
                                                           {"long", long_run},
                                                           {"crash", crash},
                                                           {"engines", engines},
                                                           {"forks", forks},
                                                           {"option", by_option},
                                                           {"full", full_disk},
                                                           {"gpu", gpu},
                                                           {"parts", parts},
                                                           {"locked out", locked_out},
                                                           {"long parts", long_run_of_parts}};
    try {
        scenarios.at(count == 2 ? arguments[1] : "")();
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
