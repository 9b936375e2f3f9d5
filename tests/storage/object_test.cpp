// Objects, and the results of `submit`.
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <rwflow/explore.hpp>

#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {
namespace {

/// Neither copyable nor default-constructible.
struct alignas(256) Counted {
    Counted(int start, std::atomic<int>& ends) : value{start}, end{on_destruction([&ends] { ++ends; })} {}
    Counted(Counted&&) = default;

    int value;
    std::shared_ptr<void> end;
};

struct Sized {
    [[nodiscard]] std::size_t size_bytes() const { return bytes; }
    std::size_t bytes = 0;
};

struct ChainLink {
    Object<ChainLink> next;
    std::shared_ptr<void> end;
};

Task<int> doubled(int value) { co_return 2 * value; }

bool mentions(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

}  // namespace

TEST_CASE("objects are ordered, and results become objects") {
    ON_EVERY_EXECUTOR(options);
    options.checked_access = GENERATE(false, true);
    Engine engine{options};
    Storage storage{engine};
    const Object<std::string> text = storage.object(std::string{"a"}, "text");
    storage.push([](std::string& s) { s += "b"; }, write(text));
    Object<std::size_t> size = storage.submit([](const auto& s) { return s.size(); }, read(text));
    storage.push([](Context&, auto& s) { s += "c"; }, commute(text));
    CHECK(*storage.host_read(size) == 2);
    CHECK(storage.host_read(text)->back() == 'c');
    CHECK(text.name() == "text");
    size = {};
    CHECK(mentions(message_of<std::invalid_argument>([&] { storage.wait(size); }), "Object"));
    CHECK_THROWS_AS(Storage{engine}.wait(text), std::invalid_argument);

    const Object<int> one = storage.submit([] { return 1; });
    const Object<int> two = storage.submit({.name = "two"}, doubled, read(one));
    const Object<void> done = storage.submit(
        [&](int& first) -> Task<> {
            co_await storage.ready(two);
            first = co_await doubled(2);
        },
        write(one));
    const auto add = [](const auto& terms) { return terms[0].get() + terms[1].get(); };
    CHECK(*storage.host_read(storage.submit(add, read(done), std::vector{read(one), read(two)})) == 6);
    CHECK(two.name() == "two");
}

TEST_CASE("a push to a storage needs no buffer") {
    Engine engine{{.workers = 1, .checked_access = GENERATE(false, true)}};
    Storage storage{engine};
    const Var var = engine.var();
    int runs = 0;
    storage.push([&] { ++runs; });
    engine.wait_all();
    storage.push(
        {.name = "twice"}, [&] { ++runs; }, read(var), write(var));
    engine.wait(var);
    CHECK(runs == 2);
}

TEST_CASE("a submit that fails leaves a poisoned object without a value") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Object<void> done = storage.submit(throws("no data"));
    const Object<std::string> text = storage.submit(
        {.name = "text"}, [] { return std::string{"x"}; }, read(done));
    CHECK(mentions(message_of([&] { storage.wait(done); }), "object_test.cpp"));
    CHECK(mentions(message_of([&] { static_cast<void>(storage.host_read(text)); }), "no data"));
    storage.clear_error(text);
    CHECK(fails_with<Unwritten>([&] { static_cast<void>(storage.host_read(text)); }));
    storage.push([](std::string& s) { s += "new"; }, overwrite(text));
    CHECK(*storage.host_read(text) == "new");

    std::atomic<int> ends{0};
    const Object<Counted> counted = storage.submit([&] { return Counted{1, ends}; }, read(done));
    storage.push([](Counted&) {}, overwrite(counted));
    CHECK(fails_with<Unwritten>([&] { storage.wait(counted); }));
}

TEST_CASE("rule 14: an object is destroyed once, after its last use") {
    ON_EVERY_EXECUTOR(options);
    std::atomic<int> ends{0};
    Engine engine{options};
    Storage storage{engine};
    const Var var = engine.var();
    Gate gate{engine, {write(var)}};
    const auto look = [&](const Counted& each) {
        return reinterpret_cast<std::uintptr_t>(&each) % alignof(Counted) + ends + each.value;
    };
    const auto seen = storage.submit(look, read(storage.object(Counted{7, ends})), read(var));
    CHECK(ends == 0);
    gate.open();
    engine.wait_all();
    CHECK(ends == 1);
    CHECK(*storage.host_read(seen) == 7);
}

TEST_CASE("the destructor of an object may push, and waits for all cover that") {
    ON_EVERY_EXECUTOR(options);
    options.max_pending_ops = 2;
    options.faults.delays = GENERATE(0.0, 1e-9);  // With a probe, too.
    std::atomic<int> runs{0};
    {
        Engine engine{options};
        Storage storage{engine};
        const auto use_and_drop = [&engine, &runs](Storage& from) {
            const auto push_three = [&engine, &runs] {
                for (int count = 0; count < 3; ++count) {
                    engine.push([&runs] { ++runs; });
                }
            };
            from.push(ignore, read(from.object(on_destruction(push_three))));
        };
        engine.push([&] { use_and_drop(storage); });
        engine.wait_all();
        CHECK(runs == 3);
        use_and_drop(storage);
    }
    CHECK(runs == 6);
}

TEST_CASE("the destructor of an object may wait for what its last operation has made ready") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Var log = engine.var("log");
    std::uint64_t seen = 0;
    const auto await_log = [&] {
        engine.wait(log);
        seen = log.version();
    };
    Gate gate{engine, {write(log)}};
    storage.push(ignore, read(storage.object(on_destruction(await_log))), write(log));
    engine.push(nothing, {write(log)});
    engine.clear_error(log);
    gate.open();
    engine.wait_all();
    CHECK(seen == 3);
}

TEST_CASE("a long chain of objects ends without recursion") {
    Engine engine{{.workers = 1, .stack_bytes = 256 * kibi}};
    Storage storage{engine};
    int ends = 0;
    Object<ChainLink> head;
    for (int count = 0; count < 5000; ++count) {
        head = storage.object(ChainLink{std::move(head), on_destruction([&] { ++ends; })});
    }
    engine.push([&] { head = {}; });
    engine.wait_all();
    CHECK(ends == 5000);
}

TEST_CASE("what an object owns counts against the budget") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = 1000}};
    const auto refusal = [&] {
        const Buffer<char> buffer = storage.buffer<char>(600);
        storage.push(ignore, overwrite(buffer));
        return message_of([&] { storage.wait(buffer); });
    };
    Object<Sized> sized = storage.object(Sized{300});
    CHECK(refusal().empty());
    storage.push([](Sized& each) { each.bytes = 2000; }, write(sized));
    storage.wait(sized);
    CHECK(mentions(refusal(), "Objects own 2000 bytes"));
    storage.push_async(
        [](Completion done, Sized& each) {
            each.bytes = 700;
            done.finish();
        },
        write(sized));
    storage.wait(sized);
    CHECK(mentions(refusal(), "Objects own 700 bytes"));
    storage.host_write(sized)->bytes = 500;
    CHECK(mentions(refusal(), "Objects own 500 bytes"));
    sized = {};
    CHECK(refusal().empty());
    const auto values = storage.submit([] { return std::vector<int>(200); });
    storage.wait(values);
    CHECK(mentions(refusal(), "Objects own 800 bytes"));
    sized = storage.object(Sized{123});
    CHECK(mentions(refusal(), "(123 bytes)"));
    sized = {};
    CHECK_FALSE(mentions(refusal(), "(123 bytes)"));
}

TEST_CASE("rule 13: what a dropped object owns counts as pending") {
    Engine engine{{.workers = 1, .max_pending_bytes = 10000}};
    Storage storage{engine};
    const auto has_room = [&](std::size_t bytes) {
        const Var own = engine.var();
        const bool pushed = engine.try_push(nothing, {write(own)}, {.held_bytes = bytes});
        engine.wait(own);
        return pushed;
    };
    const Var var = engine.var();
    Gate gate{engine, {write(var)}};
    Object<Sized> sized = storage.submit([] { return Sized{4000}; });
    storage.wait(sized);
    storage.push(ignore, read(sized), read(var));
    CHECK(has_room(7000));
    sized = {};
    CHECK(!has_room(7000));
    storage.submit([] { return Sized{1}; }, read(var));  // It is expected to be like the last.
    CHECK(!has_room(3000));
    gate.open();
    engine.wait_all();
    CHECK(has_room(10000));
}

TEST_CASE("a body on a device gets the host's object") {
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    const auto far = std::make_shared<FarMemory>();
    const Device device = add_far_device(storage, far);
    const Buffer<int> buffer = storage.buffer<int>(1);
    const auto body = [](const int& value, View<int> out) { return FarMemory::open(out)[0] = value + 1; };
    const Object<int> result = storage.submit({.device = device}, body, read(storage.object(4)), overwrite(buffer));
    CHECK(*storage.host_read(result) == 5);
    CHECK(far->bytes_in + far->bytes_out == 0);
    CHECK(storage.host_read(buffer)[0] == 5);
}

TEST_CASE("checked access finds a change of an object that was declared as read") {
    Engine engine{{.workers = 1, .checked_access = true}};
    Storage storage{engine};
    const Object<int> number = storage.object(1, "number");
    const auto done = storage.submit([](const int& value) { ++const_cast<int&>(value); }, read(number));
    CHECK(fails_with<BadAccess>([&] { storage.wait(done); }));
}

TEST_CASE("each launch of a replay makes its objects anew") {
    ON_EVERY_EXECUTOR(options);
    std::atomic<int> ends{0};
    Engine engine{options};
    Storage storage{engine};
    const Object<int> total = storage.object(0);
    Object<Counted> last;
    const Replay step = capture(engine, [&] {
        const Object<int> local = storage.object(1);
        storage.push([](int& own, int& sum) { sum += ++own; }, write(local), write(total));
        last = storage.submit(
            [&](int sum) {
                return sum < 10 ? Counted{sum, ends} : throw std::runtime_error{"ten"};
            },
            read(total));
    });
    for (int launch = 1; launch <= 4; ++launch) {
        step.launch();
        CHECK(storage.host_read(last)->value == 2 * launch);
        CHECK(ends == launch - 1);
        CHECK(total.writers_pushed() == static_cast<std::uint64_t>(launch));
    }
    step.launch();
    CHECK_THROWS_AS(storage.wait(last), OpError);
    storage.clear_error(last);
    CHECK(fails_with<Unwritten>([&] { static_cast<void>(storage.host_read(last)); }));
    CHECK(ends == 4);

    const auto refusal = [&](const std::function<void()>& pushes) {
        return message_of<std::logic_error>([&] { static_cast<void>(capture(engine, pushes)); });
    };
    CHECK(mentions(refusal([&] { storage.push(ignore, write(storage.object(std::string{}))); }), "with submit"));
    Object<int> state = total;
    CHECK(mentions(refusal([&] { state = storage.submit(doubled, read(state)); }), "replace the handle"));
}

TEST_CASE("rule 16: a forked child does not destroy an object that a body was changing") {
    std::atomic<int> ends{0};
    std::latch started{1};
    std::latch forked{1};
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    Object<Counted> busy = storage.object(Counted{1, ends});
    Object<Counted> idle = storage.object(Counted{2, ends});
    const auto pause = [&](Counted&) {
        started.count_down();
        forked.wait();
    };
    storage.push(pause, write(busy));
    started.wait();
    const pid_t child = fork();
    if (child == 0) {
        busy = idle = {};
        _exit(ends);
    }
    forked.count_down();
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(WEXITSTATUS(status) == 1);
}

TEST_CASE("explore finds commutes on an object whose order matters") {
    const auto program = [](bool commutes) {
        return explore([commutes] {
            Engine engine;
            Storage storage{engine};
            const Object<std::string> text = storage.object(std::string{});
            for (const char letter : {'a', 'b'}) {
                storage.push([letter](std::string& s) { s += letter; }, commutes ? commute(text) : write(text));
            }
            return *storage.host_read(text);
        });
    };
    CHECK(program(false).deterministic());
    CHECK(!program(true).deterministic());
}

}  // namespace rwflow::test
