// Recursion beside oneTBB's, and the cost of suspended bodies.
#include <tbb/global_control.h>
#include <tbb/task_group.h>

#include <atomic>
#include <filesystem>

#include "tools/bench/harness/resident.hpp"
#include "tools/bench/programs/cases.hpp"

namespace rwflow::bench {
namespace {

long fibonacci_by_loop(int n) {
    long value = 0;
    for (long next = 1; n > 0; --n) {
        value = std::exchange(next, next + value);
    }
    return value;
}

Task<long> fibonacci_on_tasks(int n) {
    if (n < 2) {
        co_return n;
    }
    auto [a, b] = co_await all(fibonacci_on_tasks(n - 1), fibonacci_on_tasks(n - 2));
    co_return a + b;
}

long fibonacci_with_waits(Engine& engine, int n) {
    if (n < 2) {
        return n;
    }
    long first = 0;
    const Var known = engine.var();
    engine.push([&] { first = fibonacci_with_waits(engine, n - 1); }, {overwrite(known)});
    const long second = fibonacci_with_waits(engine, n - 2);
    engine.wait(known);
    return first + second;
}

long fibonacci_on_tbb(int n) {
    if (n < 2) {
        return n;
    }
    long first = 0;
    tbb::task_group group;
    group.run([&] { first = fibonacci_on_tbb(n - 1); });
    const long second = fibonacci_on_tbb(n - 2);
    group.wait();
    return first + second;
}

Task<> await_gate(Engine& engine, const Var& gate, std::atomic<int>& started) {
    ++started;
    co_await engine.ready(gate);
}

}  // namespace

std::string recursion(const Setting& setting) {
    const int n = setting.ops >= full_size_ops ? 27 : 18;
    const tbb::global_control limit{tbb::global_control::max_allowed_parallelism,
                                    static_cast<std::size_t>(setting.workers)};
    Engine engine{Options{.workers = setting.workers}};
    const auto on_rwflow = [&] {
        long result = 0;
        if (setting.name == "tasks") {
            engine.push([&]() -> Task<> { result = co_await fibonacci_on_tasks(n); });
        } else {
            engine.push([&] { result = fibonacci_with_waits(engine, n); });
        }
        engine.wait_all();
        require_serial_result(result == fibonacci_by_loop(n));
    };
    const auto on_tbb = [&] { require_serial_result(fibonacci_on_tbb(n) == fibonacci_by_loop(n)); };
    return take_turns(setting, static_cast<double>(fibonacci_by_loop(n + 1) - 1), on_tbb, on_rwflow);
}

// The frames of the bodies are made first, so what grows afterwards is the engine's.
std::string suspended(const Setting& setting) {
    const auto threads = [] { return std::distance(std::filesystem::directory_iterator{"/proc/self/task"}, {}); };
    const int count = setting.ops >= full_size_ops ? 100'000 : setting.ops;
    const auto threads_before = threads();
    Engine engine{Options{.workers = setting.workers}};
    const Var gate = engine.var();
    Completion open = hold(engine, gate);
    std::atomic<int> started{0};
    std::vector<Task<>> tasks(count);
    std::ranges::generate(tasks, [&] { return await_gate(engine, gate, started); });

    const std::size_t before_bytes = resident_bytes();
    for (Task<>& task : tasks) {
        engine.push([&task] { return std::move(task); });
    }
    while (started < count) {
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    const double bytes = static_cast<double>(resident_bytes() - before_bytes) / count;
    const auto more_threads = threads() - threads_before - setting.workers;
    open.finish();
    engine.wait_all();
    return result_of({setting.name == "bytes" ? bytes : static_cast<double>(more_threads)});
}

}  // namespace rwflow::bench
