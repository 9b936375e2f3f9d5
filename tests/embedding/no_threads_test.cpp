// The system refuses threads. The linker sends the library's calls of pthread_create here.
#include <pthread.h>

#include <cerrno>
#include <climits>
#include <system_error>

#include "tests/embedding/process.hpp"
#include "tests/support/executors.hpp"

namespace {

std::atomic<int> threads_to_grant{INT_MAX};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the linker's names.
extern "C" int __real_pthread_create(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
extern "C" int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*main)(void*),
                                     void* argument) {
    return threads_to_grant-- > 0 ? __real_pthread_create(thread, attributes, main, argument) : EAGAIN;
}
// NOLINTEND(readability-identifier-naming)

namespace rwflow::test {
namespace {

struct ThreadQuota {
    explicit ThreadQuota(int threads) { threads_to_grant = threads; }
    ~ThreadQuota() { threads_to_grant = INT_MAX; }
};

}  // namespace

TEST_CASE("an engine that cannot start a worker says so, and leaves none running", "[no threads]") {
    const int granted = GENERATE(0, 1, 3);
    std::atomic<int> started{0}, stopped{0};
    const Options options{
        .workers = 4, .on_worker_start = [&](int) { ++started; }, .on_worker_stop = [&](int) { ++stopped; }};
    {
        const ThreadQuota quota{granted};
        const auto error = caught<std::system_error>([&] { const Engine engine{options}; });
        REQUIRE(error);
        CHECK(error->code().value() == EAGAIN);
        CHECK(contains(error->what(), "ulimit -u"));
    }
    CHECK(started == granted);
    CHECK(stopped == granted);
    Engine next{options};
    const Var a = next.var();
    next.push(nothing, {write(a)});
    next.wait(a);
    CHECK(a.version() == 1);
}

TEST_CASE("without a thread for the blocking lane, a worker does its work", "[no threads]") {
    Options options{.workers = 1};
    LogBook log{options};
    Engine engine{options};
    const ThreadQuota quota{0};
    int worker = -1;
    engine.push([&](Context& context) { worker = context.worker(); }, {}, {.lane = Lane::blocking});
    engine.wait_all();
    CHECK(worker == 0);
    CHECK(contains(log.text(), "cannot start a thread for the blocking lane"));
}

TEST_CASE("without a thread to substitute for it, a wait inside an operation throws", "[no threads]") {
    Engine engine{Options{.workers = 1}};
    const Var awaited = engine.var(), result = engine.var();
    Gate gate{engine, {write(awaited)}};
    {
        const ThreadQuota quota{0};
        engine.push([&] { engine.wait(awaited); }, {write(result)});
        CHECK(fails_with<std::system_error>([&] { engine.wait(result); }));
    }
    engine.push([&] { engine.push([&] { gate.open(); }), engine.wait(awaited); }, {overwrite(result)});
    CHECK_NOTHROW(engine.wait_all());
    CHECK(result.version() == 2);
}

TEST_CASE("without a thread to substitute for it, a wait that other threads can end returns", "[no threads]") {
    Engine engine{Options{.workers = 1}};
    const Var awaited = engine.var(), result = engine.var();
    Gate gate{engine, {write(awaited)}};
    const ThreadQuota quota{0};
    engine.push([&] { engine.wait(awaited); }, {write(result)});
    spin_until([] { return threads_to_grant < 0; });
    gate.open();
    CHECK_NOTHROW(engine.wait(result));
}

TEST_CASE("an operation that cannot wait for memory for lack of a thread says so", "[no threads]") {
    Engine engine{Options{.workers = 1}};
    Storage storage{engine, {.budget_bytes = 1000}};
    const auto ignore = [](auto...) {};
    const Var later = engine.var();
    Gate gate{engine, {write(later)}};
    const ThreadQuota quota{0};
    storage.push(ignore, read(later), overwrite(storage.buffer<char>(600)));
    const auto second = storage.buffer<char>(600);
    storage.push(ignore, overwrite(second));
    CHECK(fails_with<std::system_error>([&] { storage.wait(second); }));
    CHECK(contains(message_of([&] { storage.wait(second); }), "cannot start a thread"));
}

#ifndef __SANITIZE_THREAD__
TEST_CASE("a forked child that cannot start its workers is refused the push, and may try again", "[no threads]") {
    Options options{.workers = 2};
    const StartedThreads threads{options};
    Engine engine{options};
    threads.wait();
    const Var a = engine.var();
    CHECK(holds_in_child([&] {
        const auto push = [&] { engine.push(nothing, {write(a)}); };
        threads_to_grant = 1;
        const bool refused = caught<std::system_error>(push).has_value();
        threads_to_grant = INT_MAX;
        push();
        engine.wait(a);
        return refused && a.version() == 1;
    }));
}
#endif

}  // namespace rwflow::test
