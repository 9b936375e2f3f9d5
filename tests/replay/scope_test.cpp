// What docs/reference/rules.md promises of a `Scope`.
#include <latch>

#include "tests/support/executors.hpp"

namespace rwflow::test {

TEST_CASE("a scope waits for pushes, launches and what they push, also during unwinding", "[scope]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Var a = engine.var("a");
    const Group group = engine.group();
    const auto buffer = storage.buffer<int>(1);
    std::atomic<int> ran{0};
    const auto count = [&] {
        std::this_thread::sleep_for(200us);  // Only makes a wait that is missing show.
        ++ran;
    };
    const Replay replay = capture(engine, [&] { engine.push(count, {write(a)}); });
    CHECK(caught<std::runtime_error>([&] {
        const Scope scope{engine};
        engine.push(throws("no data"), {});
        engine.push([&] { engine.push(count, {write(a)}); }, {}, {.group = group});
        storage.push([&](View<int>) { count(); }, overwrite(buffer));
        replay.repeat(3);
        engine.on_ready(a, [&](const std::exception_ptr&) { count(); });
        throws("unwinding")();
    }));
    CHECK(ran == 6);
    CHECK(message_of([&] { engine.wait_all(); }).find("no data") != std::string::npos);
}

TEST_CASE("a scope leaves out earlier pushes, other threads and other engines", "[scope]") {
    Engine engine{Options{.workers = 2}};
    Engine other{Options{.workers = 1}};
    std::optional<Gate> elsewhere;
    std::optional<Gate> foreign;
    const Gate earlier{engine, {}};
    bool outer_ran = false;
    {
        const Scope outer{engine};
        const Var a = engine.var("a");
        Gate gate{engine, {write(a)}};
        engine.push([&] { outer_ran = true; }, {write(a)});
        std::thread{[&] { elsewhere.emplace(engine, detail::AccessList{}); }}.join();
        foreign.emplace(other, detail::AccessList{});
        bool inner_ran = false;
        {
            const Scope inner{engine};
            engine.push([&] { inner_ran = true; }, {});
        }
        CHECK((inner_ran && !outer_ran));
    }
    CHECK(outer_ran);
}

TEST_CASE("a scope in a body covers its loops, and keeps the body's group", "[scope]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Group group = engine.group();
    int seen = 0;
    const auto body = [&] {
        std::atomic<int> ran{0};
        {
            const Scope scope{engine};
            parallel_for(0, 8, [&](std::size_t) { engine.push([&] { ++ran; }, {}); });
            engine.push(throws("nested"), {});
        }
        seen = ran;
    };
    engine.push(body, {}, {.group = group});
    CHECK(message_of([&] { group.wait(); }).find("nested") != std::string::npos);
    CHECK(seen == 8);
}

TEST_CASE("a scope that could never end cancels what has not started, and waits for the rest", "[scope]") {
    Options options{.workers = 3};
    LogBook log{options};
    Engine engine{options};
    const Var a = engine.var("a");
    std::latch started{1};
    bool finished = false;
    bool finished_in_time = false;
    bool late_ran = false;
    const auto slow = [&] {
        started.count_down();
        spin_until([&] { return !log.text().empty(); });
        finished = true;
    };
    const auto body = [&] {
        {
            const Scope scope{engine};
            engine.push(slow, {});
            engine.push([&] { late_ran = true; }, {write(a)});
            started.wait();
        }
        finished_in_time = finished;
    };
    engine.push(body, {write(a)});
    CHECK(fails_with<Cancelled>([&] { engine.wait_all(); }));
    CHECK((finished_in_time && !late_ran));
    CHECK(log.text().find("could never return") != std::string::npos);
}

TEST_CASE("a scope is refused in a coroutine and in a capture", "[scope]") {
    Engine engine{Options{.workers = 1}};
    engine.push(
        [&]() -> Task<> {
            const Scope scope{engine};
            co_return;
        },
        {});
    CHECK(message_of([&] { engine.wait_all(); }).find("Scope inside a coroutine") != std::string::npos);
    CHECK(caught<std::logic_error>([&] { static_cast<void>(capture(engine, [&] { const Scope scope{engine}; })); }));
}

}  // namespace rwflow::test
