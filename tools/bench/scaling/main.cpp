// The driver of the parts that measure rwflow alone. `rwflow bench` runs
//
//     DRIVER PART CASE OPS WORKERS
//
// The result is the figure, and for a ratio also the two times behind it, in nanoseconds for each unit of work.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <ctime>
#include <rwflow/engine.hpp>
#include <system_error>
#include <thread>

#include "tools/bench/drivers/on_engine.hpp"
#include "tools/bench/harness/reply.hpp"
#include "tools/bench/harness/statistics.hpp"
#include "tools/bench/harness/timing.hpp"
#include "tools/bench/scaling/cases.hpp"

namespace rwflow::bench {
namespace {

using namespace std::chrono_literals;

constexpr int growth_factor = 10;
/// The body of the cases that do some work: a few microseconds.
constexpr int working_spins = 2000;
constexpr int ops_per_working_op = 10;

TimedPass tenfold(const TimedPass& pass) {
    return [pass] { return growth_factor * mean_ns(growth_factor, pass); };
}

StartRuntime with_workers(int workers) {
    return [workers](Workload& workload) { return start_runtime(workload, workers); };
}

Workload stencil(int ops, bool working) {
    Workload workload = make_workload("stencil", working ? ops / ops_per_working_op : ops);
    workload.spins = working ? working_spins : 0;
    return workload;
}

std::string crowding(const Setting& setting) {
    Workload workload =
        setting.name == "working" ? stencil(setting.ops, true) : make_workload(setting.name, setting.ops);
    Passes usual{workload, with_workers(setting.workers)};
    Passes crowded{workload, with_workers(4 * setting.workers)};
    return alternate(
               static_cast<double>(workload.steps.size()), [&] { return usual.pass_ns(); },
               [&] { return crowded.pass_ns(); })
        .throughput();
}

double cpu_ns(clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) * 1e9 + static_cast<double>(time.tv_nsec);
}

std::string idle(const Setting& setting) {
    constexpr int ops = 1000;
    Engine engine{Options{.workers = setting.workers}};
    const Var gate = engine.var();
    Completion held = setting.name == "pending" ? hold(engine, gate) : Completion{};
    const std::vector<Var> vars = make_vars(engine, ops);
    for (const Var& var : vars) {
        engine.push([] {}, {read(gate), write(var)});
    }
    if (!held) {
        engine.wait_all();
    }
    std::this_thread::sleep_for(20ms);
    // The measuring thread's own sleep is not the engine's doing.
    const auto others_ns = [] { return cpu_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns(CLOCK_THREAD_CPUTIME_ID); };
    const double before_ns = others_ns();
    const double wall_ns = elapsed_ns([] { std::this_thread::sleep_for(300ms); });
    const double used_ns = std::max(0.0, others_ns() - before_ns);
    if (held) {
        held.finish();
    }
    engine.wait_all();
    return std::to_string(100 * used_ns / wall_ns);
}

std::string lifetime(const Setting& setting) {
    constexpr int engines = 100;
    const bool used = setting.name == "used";
    int ran = 0;
    const auto live = [&] {
        Engine engine{Options{.workers = setting.workers}};
        if (used) {
            const Var var = engine.var();
            engine.push([&ran] { ++ran; }, {write(var)});
            engine.wait(var);
        }
    };
    live();
    const double life_ns = mean_ns(engines, [&] { return elapsed_ns(live); });
    require_serial_result(ran == (used ? engines + 1 : 0));
    return std::to_string(life_ns / 1e3);
}

/// Makes the variables, writes each, reads each and drops them.
double variables_ns(Engine& engine, int count) {
    std::vector<int> values(count);
    std::vector<int> copies(count);
    const double time_ns = elapsed_ns([&] {
        std::vector<Var> vars = make_vars(engine, count);
        for (int i = 0; i < count; ++i) {
            engine.push([&value = values[i]] { value = 1; }, {write(vars[i])});
        }
        for (int i = 0; i < count; ++i) {
            engine.push([&copy = copies[i], &value = values[i]] { copy = value; }, {read(vars[i])});
        }
        vars.clear();
        engine.wait_all();
    });
    require_serial_result(std::ranges::count(copies, 1) == count);
    return time_ns;
}

/// All readers are pending at once, between two writers.
double readers_ns(Engine& engine, int count) {
    const Var var = engine.var();
    std::vector<int> seen(count);
    int value = 0;
    Completion held = hold(engine, var);
    const double time_ns = elapsed_ns([&] {
        for (int& copy : seen) {
            engine.push([&copy, &value] { copy = value; }, {read(var)});
        }
        engine.push([&value] { ++value; }, {write(var)});
        ++value;
        held.finish();
        engine.wait(var);
    });
    require_serial_result(std::ranges::count(seen, 1) == count);
    return time_ns;
}

/// Each input has a pending writer of its own, and sixteen operations read them all.
double inputs_ns(Engine& engine, int count) {
    const Var gate = engine.var();
    const std::vector<Var> vars = make_vars(engine, count);
    std::vector<Access> inputs(count);
    std::ranges::transform(vars, inputs.begin(), [](const Var& var) { return read(var); });
    std::vector<int> values(count);
    std::array<std::ptrdiff_t, 16> sums{};
    Completion held = hold(engine, gate);
    const double time_ns = elapsed_ns([&] {
        for (int i = 0; i < count; ++i) {
            engine.push([&value = values[i]] { value = 1; }, {read(gate), write(vars[i])});
        }
        for (std::ptrdiff_t& sum : sums) {
            engine.push([&sum, &values] { sum = std::ranges::count(values, 1); }, inputs);
        }
        held.finish();
        engine.wait_all();
    });
    require_serial_result(std::ranges::count(sums, count) == std::ssize(sums));
    return time_ns;
}

std::string growth(const Setting& setting) {
    if (setting.name == "operations") {
        Workload few = make_workload("random", setting.ops);
        Workload many = make_workload("random", growth_factor * setting.ops);
        Passes small{few, with_workers(setting.workers)};
        Passes large{many, with_workers(setting.workers)};
        return alternate(growth_factor * setting.ops, tenfold([&] { return small.pass_ns(); }),
                         [&] { return large.pass_ns(); })
            .slowdown(growth_factor);
    }
    const auto [pass_ns, count] = setting.name == "readers"  ? std::pair{&readers_ns, 500}
                                  : setting.name == "inputs" ? std::pair{&inputs_ns, 100}
                                                             : std::pair{&variables_ns, setting.ops / 3};
    Engine small{Options{.workers = setting.workers}};
    Engine large{Options{.workers = setting.workers}};
    const auto pass = [pass_ns = pass_ns](Engine& engine, int size) {
        return [=, &engine] { return pass_ns(engine, size); };
    };
    return alternate(growth_factor * count, tenfold(pass(small, count)), pass(large, growth_factor * count))
        .slowdown(growth_factor);
}

/// Work that renews itself until it is told to stop.
class Load {
public:
    explicit Load(Engine& engine) : engine_{engine}, vars_{make_vars(engine, 2 * engine.workers())} {
        for (const Var& var : vars_) {
            renew(var);
        }
    }
    Load(const Load&) = delete;
    Load& operator=(const Load&) = delete;
    ~Load() {
        stopping_.store(true, std::memory_order_relaxed);
        engine_.wait_all();
    }

private:
    void renew(const Var& var) {
        const auto body = [this, &var] {
            for (const auto end = std::chrono::steady_clock::now() + 2us; std::chrono::steady_clock::now() < end;) {
            }
            if (!stopping_.load(std::memory_order_relaxed)) {
                renew(var);
            }
        };
        engine_.push(body, {write(var)});
    }

    Engine& engine_;
    const std::vector<Var> vars_;
    std::atomic<bool> stopping_{false};
};

std::string latency(const Setting& setting) {
    Engine engine{Options{.workers = setting.workers}};
    const Var var = engine.var();
    const PushOptions options{.priority = setting.name == "urgent" ? 1 : 0};
    std::size_t ran = 0;
    std::vector<double> times_ns;
    const Load load{engine};
    std::this_thread::sleep_for(2ms);
    double total_ns = 0;
    while (total_ns < least_compared_ns) {
        times_ns.push_back(elapsed_ns([&] {
            engine.push([&ran] { ++ran; }, {write(var)}, options);
            engine.wait(var);
        }));
        require_serial_result(ran == times_ns.size());
        total_ns += times_ns.back();
    }
    return std::to_string(median_of(times_ns) / 1e3);
}

/// Lets two threads, or two processes, run passes at the same time.
class Meeting {
public:
    Meeting() {
        void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) {
            throw std::system_error{errno, std::generic_category(), "mmap"};
        }
        shared_ = new (memory) Shared{};
        pthread_barrierattr_t attributes;
        pthread_barrierattr_init(&attributes);
        pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_barrier_init(&shared_->barrier, &attributes, 2);
    }
    Meeting(const Meeting&) = delete;
    Meeting& operator=(const Meeting&) = delete;
    ~Meeting() { munmap(shared_, sizeof(Shared)); }

    /// The neighbour's side: runs `pass` whenever the other calls `together_ns`, until it calls `dismiss`.
    void serve(const TimedPass& pass) {
        for (meet(); !shared_->dismissed; meet()) {
            pass();
            meet();
        }
    }
    double together_ns(const TimedPass& pass) {
        return elapsed_ns([&] {
            meet();
            pass();
            meet();
        });
    }
    void dismiss() {
        shared_->dismissed = true;
        meet();
    }

private:
    struct Shared {
        pthread_barrier_t barrier;
        std::atomic<bool> dismissed;
    };
    void meet() { pthread_barrier_wait(&shared_->barrier); }

    Shared* shared_;
};

std::string sharing(const Setting& setting) {
    // Long enough for the kernel to have moved the threads about.
    Workload workload = stencil(2 * setting.ops, setting.name.ends_with("working"));
    Meeting meeting;
    // An exception ends the neighbour's process at once; its partner then hangs, and is reported for that.
    auto neighbour = [&meeting, &setting, own = workload]() mutable noexcept {
        Passes passes{own, with_workers(setting.workers)};
        meeting.serve([&] { return passes.pass_ns(); });
    };
    const auto measure = [&]() noexcept {
        Passes passes{workload, with_workers(setting.workers)};
        const TimedPass pass = [&] { return passes.pass_ns(); };
        const Pair pair = alternate(
            2.0 * static_cast<double>(workload.steps.size()), [&] { return pass() + pass(); },
            [&] { return meeting.together_ns(pass); });
        meeting.dismiss();
        return pair.throughput();
    };
    if (setting.name.starts_with("engines")) {
        const std::jthread thread{neighbour};
        return measure();
    }
    const pid_t child = fork();
    if (child < 0) {
        throw std::system_error{errno, std::generic_category(), "fork"};
    }
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        neighbour();
        _exit(0);
    }
    std::string figures = measure();
    waitpid(child, nullptr, 0);
    return figures;
}

std::string answer(const std::vector<std::string>& words) {
    return answer_case(words, {
                                  {"crowding", crowding},
                                  {"idle", idle},
                                  {"lifetime", lifetime},
                                  {"growth", growth},
                                  {"latency", latency},
                                  {"pushers", pushers},
                                  {"shards", shards},
                                  {"sharing", sharing},
                                  {"views", views},
                                  {"piles", piles},
                                  {"footprint", footprint},
                                  {"backlog", backlog},
                              });
}

}  // namespace
}  // namespace rwflow::bench

int main(int argc, char** argv) { return rwflow::bench::reply({argv, argv + argc}, rwflow::bench::answer); }
