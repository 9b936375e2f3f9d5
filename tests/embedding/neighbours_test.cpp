// A host that has a oneTBB and an OpenMP of its own.
#include <dlfcn.h>
#include <omp.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>

#include <latch>

#include "tests/embedding/process.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

// Returns only if two threads are in the loop at once.
void loop_on_two_workers(Engine& engine) {
    std::latch both{2};
    engine.push([&] { parallel_for(0, 2, [&](std::size_t) { both.arrive_and_wait(); }); });
    engine.wait_all();
}

int count_own_cpus() {
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 0;
}

std::size_t tbb_limit() { return tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism); }

}  // namespace

TEST_CASE("the engine starts none of oneTBB's threads, and neither sets nor obeys its limit", "[oneTBB]") {
    const std::size_t limit = tbb_limit();
    const long threads = thread_count();
    Engine engine{Options{.workers = 2}};
    loop_on_two_workers(engine);
    CHECK(thread_count() <= threads + 2);
    CHECK(tbb_limit() == limit);

    const tbb::global_control one{tbb::global_control::max_allowed_parallelism, 1};
    loop_on_two_workers(engine);
    CHECK(tbb_limit() == 1);
}

TEST_CASE("the host's tasks push and wait, operations run its loops, and it can finalize afterwards", "[oneTBB]") {
    tbb::task_scheduler_handle scheduler{tbb::attach{}};
    std::atomic<int> iterations{0};
    int operations = 0;
    {
        Engine engine{Options{.workers = 2}};
        const Var count = engine.var();
        const auto hosts_loop = [&] { tbb::parallel_for(0, 10, [&](int) { ++iterations; }); };
        tbb::parallel_for(0, 50, [&](int) {
            engine.push(
                [&] {
                    ++operations;
                    hosts_loop();
                    parallel_for(0, 4, [&](std::size_t) { hosts_loop(); });
                },
                {write(count)});
            engine.wait(count);
        });
    }
    CHECK(operations == 50);
    CHECK(iterations == 50 * 5 * 10);
    CHECK(tbb::finalize(scheduler, std::nothrow));
}

TEST_CASE("OpenMP's threads push and wait, operations open its regions, and its settings stay", "[OpenMP]") {
    omp_set_num_threads(3);
    Engine engine{Options{.workers = 2}};
    const Var total = engine.var();
    int sum = 0;
    const auto add_team = [&] {
#pragma omp parallel num_threads(2) reduction(+ : sum)
        sum += omp_get_num_threads();
    };
#pragma omp parallel for
    for (int i = 0; i < 12; ++i) {
        engine.push(add_team, {write(total)});
        engine.wait(total);
    }
    CHECK(sum == 12 * 2 * 2);
    CHECK(omp_get_max_threads() == 3);
}

// Meson sets OMP_PROC_BIND for this one.
TEST_CASE("an engine gets all of OpenMP's places, and leaves its caller bound", "[.][OpenMP that binds]") {
    REQUIRE(count_own_cpus() == 1);
    Engine engine{Options{.pinning = Pinning::none}};
    int of_a_worker = 0;
    engine.push([&] { of_a_worker = count_own_cpus(); });
    engine.wait_all();
    CHECK(of_a_worker == omp_get_num_places());
    CHECK(count_own_cpus() == 1);
}

// Meson sets KMP_AFFINITY for this one.
TEST_CASE("an engine does not start LLVM's OpenMP, and gets all its places later", "[.][OpenMP of LLVM that binds]") {
    void* const llvm = dlopen("libomp.so.5", RTLD_NOW | RTLD_NODELETE);
    if (llvm == nullptr) {
        WARN("LLVM's OpenMP is not installed");
        return;
    }
    const int granted = count_own_cpus();
    { const Engine early; }
    CHECK(reinterpret_cast<int (*)(void*)>(dlsym(llvm, "__kmpc_global_num_threads"))(nullptr) == 0);

    reinterpret_cast<int (*)()>(dlsym(llvm, "omp_get_num_places"))();
    REQUIRE(count_own_cpus() == 1);
    Engine engine{Options{.pinning = Pinning::none}};
    int of_a_worker = 0;
    engine.push([&] { of_a_worker = count_own_cpus(); });
    engine.wait_all();
    CHECK(of_a_worker == granted);
    CHECK(count_own_cpus() == 1);
}

}  // namespace rwflow::test
