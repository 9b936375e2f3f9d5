#include <sys/resource.h>

#include <csignal>

#include "tests/embedding/process.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {

TEST_CASE("rule 16: in a forked child, unfinished operations poison their outputs and the engine works",
          "[fork in flight]") {
    ON_EVERY_EXECUTOR(options);
    options.stall_interval = 1h;
    StartedThreads threads{options};
    Engine engine{options};
    threads.wait();
    const Var ended = engine.var(), pending = engine.var(), later = engine.var(), sum = engine.var();
    const Resource only = engine.resource(1);
    int runs = 0;
    engine.push([] { parallel_for(0, 100, [](std::size_t) {}); }, {write(ended)});
    engine.wait(ended);
    Gate gate{engine, {write(pending), commute(sum)}, {.resources = {only}}};
    engine.push([&] { ++runs; }, {read(pending), read(ended), write(later)});
    CHECK_FALSE(engine.wait_for(later, 1ms));

    CHECK(holds_in_child([&] {
        gate.open();
        const bool poisoned = fails_with<Abandoned>([&] { engine.wait(later); }) && later.version() == 1;
        std::atomic<int> fresh{0};
        engine.push([&] { parallel_for(0, 100, [&](std::size_t) { ++fresh; }); }, {write(ended), commute(sum)},
                    {.resources = {only}});
        engine.wait(ended);
        const bool sum_poisoned = fails_with<Abandoned>([&] { engine.wait(sum); });
        engine.shutdown(1h);
        return poisoned && sum_poisoned && fresh == 100 && runs == 0;
    }));
    gate.open();
    engine.wait_all();
    CHECK(runs == 1);
}

TEST_CASE("rule 16: a fork may come at any moment of another thread's pushing", "[fork beside a pusher]") {
    ON_EVERY_EXECUTOR(options);
    options.max_pending_ops = options.schedule == Schedule::seeded ? 256 : options.max_pending_ops;  // For speed.
    StartedThreads threads{options};
    Engine engine{options};
    threads.wait();
    const std::vector<Var> vars{engine.var(), engine.var(), engine.var()};
    const Resource only = engine.resource(1);
    std::uint64_t count = 0;
    std::uint64_t pushes = 0;
    std::atomic<bool> stop{false};
    std::jthread pusher{[&] {
        for (; !stop; ++pushes) {
            engine.push([&] { ++count; }, {write(vars[0]), Access{vars[1 + pushes % 2], AccessMode(pushes / 8 % 4)}},
                        {.resources = {only}});
        }
    }};
    spin_until([&] { return vars[0].version() > 0; });
    for (int round = 0; round < 10; ++round) {
        CHECK(holds_in_child([&] {
            const bool lost_some = caught([&] { engine.wait(vars[0]); }).has_value();
            const std::uint64_t version = vars[0].version();
            const bool consistent = lost_some ? count <= version : count == version;
            engine.push(nothing, {overwrite(vars[0]), overwrite(vars[1]), overwrite(vars[2])}, {.resources = {only}});
            engine.wait(vars[0]);
            return consistent && vars[0].version() == version + 1;
        }));
    }
    stop = true;
    pusher.join();
    engine.wait_all();
    CHECK(count == pushes);
}

TEST_CASE("rule 16: a child that leaves the body it was forked in ends at once, with a message", "[fork in a body]") {
    ON_EVERY_EXECUTOR(options);
    const bool throws = GENERATE(false, true);
    StartedThreads threads{options};
    Engine engine{options};
    threads.wait();
    std::array<int, 2> pipe_ends{};
    REQUIRE(pipe(pipe_ends.data()) == 0);
    pid_t child = -1;
    std::shared_ptr<void> in_closure{nullptr, [&](void*) { child == 0 ? _exit(1) : void(); }};
    engine.push([&, kept = std::move(in_closure)] {
        if (child = fork(); child == 0) {
            const rlimit no_core{};
            setrlimit(RLIMIT_CORE, &no_core);
            static_cast<void>(std::signal(SIGABRT, SIG_DFL));
            dup2(pipe_ends[1], STDERR_FILENO);
            if (throws) {
                throw std::runtime_error{"exec has failed"};
            }
        }
    });
    engine.wait_all();
    close(pipe_ends[1]);
    std::string message(1000, ' ');
    CHECK(::read(pipe_ends[0], message.data(), message.size()) > 0);
    close(pipe_ends[0]);
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(WIFSIGNALED(status));
    CHECK(contains(message, "forked inside an operation"));
}

}  // namespace rwflow::test
