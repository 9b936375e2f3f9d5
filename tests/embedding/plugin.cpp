// A library that a host loads and unloads. It touches each part of rwflow that keeps state for a thread or the process.
#if WITH_OPS
#include <rwflow/ops.hpp>

#include "ops/cpu/blas.hpp"
#endif
#include <rwflow/rwflow.hpp>
#include <thread>

// It leaves an engine alive, with work pending that needs this library's code.
extern "C" [[gnu::visibility("default")]] void plugin_leave_work(int* runs) {
    auto* engine = new rwflow::Engine{rwflow::Options{.workers = 2}};
    const rwflow::Var var = engine->var();
    for (int i = 0; i < 100; ++i) {
        engine->push([runs] { std::this_thread::sleep_for(std::chrono::microseconds{200}), ++*runs; }, {write(var)});
    }
}

extern "C" [[gnu::visibility("default")]] int plugin_job(int round) {
    rwflow::Pool pool;
    pool.release(pool.allocate(100), 100);

    rwflow::Engine engine{rwflow::Options{.workers = 2, .checked_access = round % 4 == 1}};
    rwflow::Storage storage{engine};
    const auto numbers = storage.buffer<int>(8);
    storage.push([=](auto all) { rwflow::parallel_for(0, 8, [&](std::size_t i) { all[i] = round; }); },
                 overwrite(numbers));
    engine.push([] { throw std::runtime_error{"expected"}; }, {}, {.lane = rwflow::Lane::blocking});
    try {
        engine.wait_all();
        return -1;
    } catch (const rwflow::OpError&) {
#if WITH_OPS
        const rwflow::ops::cpu::BlasTurn turn;
        return sum(rwflow::ops::Array{numbers, {8}}).item<int>() / 8;
#else
        return storage.host_read(numbers)[7];
#endif
    }
}
