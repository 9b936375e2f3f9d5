// Guards that write, buffers that start as zeros, and the count of the writers that were pushed.
#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {
namespace {

constexpr auto add_one = [](View<int> all) { std::ranges::for_each(all, [](int& each) { ++each; }); };

}  // namespace

TEST_CASE("host_write is ordered as a writer") {
    ON_EVERY_EXECUTOR(options);
    options.checked_access = GENERATE(false, true);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> buffer = storage.buffer<int>(4);
    const auto first = [](View<const int> all) { return all[0]; };
    storage.push(fill(1), overwrite(buffer));
    const Object<int> before = storage.submit(first, read(buffer));
    Object<int> after;
    {
        const HostWriteGuard<int> guard = storage.host_write(buffer.slice(0, 2));
        after = storage.submit(first, read(buffer));
        CHECK(storage.host_read(buffer.slice(2, 2))[0] == 1);
        CHECK(!storage.wait_for(after, 1ms));
        CHECK_THROWS_AS(storage.wait(after), Deadlock);
        CHECK_THROWS_AS(storage.host_read(buffer), Deadlock);
        guard[0] += 4;
    }
    CHECK(*storage.host_read(before) == 1);
    CHECK(*storage.host_read(after) == 5);
    *storage.host_write(after) += 1;
    CHECK(*storage.host_read(after) == 6);

    storage.push([](View<int>) { throw std::runtime_error{"no data"}; }, write(buffer));
    CHECK_THROWS_AS(storage.host_write(buffer), OpError);
    CHECK_THROWS_AS(capture(engine, [&] { static_cast<void>(storage.host_write(buffer)); }), std::logic_error);
}

TEST_CASE("host_write gives zeros for unwritten elements, and makes the copies on devices stale") {
    Engine engine{{.workers = 1}};
    Storage storage{engine, {.budget_bytes = GENERATE(0U, 100U), .resource = std::make_shared<WatchedMemory>()}};
    const Device device = add_far_device(storage, std::make_shared<FarMemory>());
    const Buffer<int> buffer = storage.buffer<int>(4);
    const auto on_device = [](View<int> all) { FarMemory::open(all)[0] = 7; };
    storage.push({.device = device}, on_device, overwrite(buffer.slice(1, 1)));
    storage.host_write(buffer.slice(0, 3))[2] = 2;
    CHECK(contents(storage, buffer.slice(0, 3)) == std::vector{0, 7, 2});
    CHECK(!buffer.slice(1, 1).is_on(device));
    CHECK(fails_with<Unwritten>([&] { contents(storage, buffer); }));
}

TEST_CASE("a buffer of zeros takes its memory at its first use, whatever that is") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = GENERATE(0U, 100U)}};
    const Device device = add_far_device(storage, std::make_shared<FarMemory>());
    const auto zeros = [&] {
        storage.push(fill(9), overwrite(storage.buffer<int>(3)));  // The pool may hand that block out again.
        engine.wait_all();
        Buffer<int> made = storage.zeros<int>(3);
        storage.wait(made);
        CHECK(storage.statistics().live_bytes == 0);
        return made;
    };
    const auto after = [&](const std::function<void(const Buffer<int>&)>& use) {
        const Buffer<int> buffer = zeros();
        use(buffer);
        return contents(storage, buffer);
    };
    const auto on_device = [](View<int> all) { FarMemory::open(all)[1] += 2; };
    CHECK(after(ignore) == std::vector{0, 0, 0});
    CHECK(after([&](const auto& b) { storage.push(add_one, commute(b)); }) == std::vector{1, 1, 1});
    CHECK(after([&](const auto& b) { storage.push(add_one, write(b.slice(0, 1))); }) == std::vector{1, 0, 0});
    CHECK(after([&](const auto& b) { storage.push(fill(4), overwrite(b.slice(1, 1))); }) == std::vector{0, 4, 0});
    CHECK(after([&](const auto& b) { storage.push({.device = device}, on_device, write(b)); }) == std::vector{0, 2, 0});
}

TEST_CASE("zeros that are made inside a capture are zeros at each launch") {
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    const Buffer<int> outer = storage.zeros<int>(1);
    Buffer<int> inner;
    const Replay step = capture(engine, [&] {
        inner = storage.zeros<int>(1);
        storage.push(add_one, write(inner));
        storage.push(add_one, write(outer));
    });
    for (int launch = 1; launch <= 4; ++launch) {
        step.launch();
        CHECK(storage.host_read(inner)[0] == 1);
        CHECK(storage.host_read(outer)[0] == launch);
    }
}

TEST_CASE("writers count as soon as they are pushed") {
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    const Var var = engine.var();
    const Buffer<int> buffer = storage.zeros<int>(4);
    storage.host_write(buffer)[0] = 1;
    const Gate gate{engine, {write(var)}};
    storage.push(ignore, write(buffer.slice(0, 2)), write(var));
    storage.push(ignore, read(buffer), read(var));
    engine.clear_error(var);
    CHECK(var.writers_pushed() == 2);
    CHECK(var.version() == 0);
    CHECK(buffer.writers_pushed() == 2);
    CHECK(buffer.slice(2, 2).writers_pushed() == 2);
    CHECK(Buffer<int>{}.writers_pushed() == 0);
}

TEST_CASE("a wrap counts the writers of the wraps that overlap it") {
    std::array<int, 4> memory{};
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    const auto wrap = [&](std::size_t first) { return storage.wrap(std::span<int>{memory}.subspan(first, 2)); };
    const Buffer<int> front = wrap(0);
    CHECK(front.writers_pushed() == 0);
    storage.push(add_one, write(wrap(1)));
    storage.push(add_one, write(wrap(2)));
    storage.push(add_one, write(wrap(1).slice(1, 1)));
    storage.push(add_one, write(front));
    engine.wait_all();
    CHECK(front.writers_pushed() == 2);

    const Replay step = capture(engine, [&, other = wrap(1)] {
        storage.push(add_one, write(other));
        storage.push(add_one, write(other));
    });
    for (int launch = 0; launch < 3; ++launch) {
        const std::uint64_t before = front.writers_pushed();
        step.launch();
        CHECK(front.writers_pushed() > before);
        engine.wait_all();
    }
}

TEST_CASE("a strided wrap does not count the writers of the bytes between its elements") {
    std::array<int, 8> memory{};
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    const auto even = storage.wrap_strided<int, 1>(&memory[6], {4}, {-2});
    const auto odd = storage.wrap_strided<int, 1>(&memory[1], {4}, {2});
    const Buffer<int> all = storage.wrap(std::span<int>{memory});
    CHECK(even.writers_pushed() == 0);
    storage.push(ignore, write(odd));
    storage.push(ignore, write(all.slice(3, 1)));
    capture(engine, [&] { storage.push(ignore, write(odd)); }).repeat(4);
    CHECK(even.writers_pushed() == 0);
    storage.push(ignore, write(all.slice(3, 2)));
    CHECK(even.writers_pushed() == 1);
}

}  // namespace rwflow::test
