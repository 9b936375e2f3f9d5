// Buffers move by themselves between the host and other memory spaces.
#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {
namespace {

void add_one_far(View<int> all) {
    std::ranges::for_each(FarMemory::open(all), [](int& each) { ++each; });
}

void double_here(View<int> all) {
    std::ranges::for_each(all, [](int& each) { each *= 2; });
}

}  // namespace

TEST_CASE("a buffer moves when an operation elsewhere needs it, and only then", "[devices]") {
    ON_EVERY_EXECUTOR(options);
    const auto memory = std::make_shared<FarMemory>();
    Engine engine{options};
    Storage storage{engine};
    const Device far = add_far_device(storage, memory);
    const Buffer<int> a = storage.buffer<int>(100);

    std::atomic<int> on_far{0};
    storage.push(fill(1), overwrite(a));
    for (int reader = 0; reader < 10; ++reader) {
        storage.push(
            {.device = far}, [&](Context& context, auto) { on_far += context.device() == far ? 1 : 0; }, read(a));
    }
    engine.wait_all();
    CHECK(on_far == 10);
    CHECK((a.is_on(Device{}) && a.is_on(far)));
    storage.push({.device = far}, add_one_far, write(a));
    storage.push({.device = far}, add_one_far, commute(a));
    storage.wait(a);
    CHECK((!a.is_on(Device{}) && a.is_on(far)));
    CHECK(memory->bytes_in == 400);
    CHECK(memory->bytes_out == 0);

    CHECK(contents(storage, a) == std::vector<int>(100, 3));
    storage.push(fill(5), overwrite(a));
    storage.push(
        {.device = far}, [](View<int> out) { std::ranges::fill(FarMemory::open(out), 7); }, overwrite(a));
    storage.push(double_here, write(a));
    CHECK(contents(storage, a) == std::vector<int>(100, 14));
    CHECK(memory->bytes_in == 400);
    CHECK(memory->bytes_out == 800);
    CHECK(storage.statistics(far).live_bytes == 400);
}

TEST_CASE("parts that were written on three devices are read as a whole", "[devices]") {
    ON_EVERY_EXECUTOR(options);
    const auto one = std::make_shared<FarMemory>(), two = std::make_shared<FarMemory>();
    Engine engine{options};
    Storage storage{engine, {.pooled = false}};
    const Device first = add_far_device(storage, one), second = add_far_device(storage, two);
    constexpr std::size_t third = 300'000;  // More than one relay between the two devices.
    std::vector<int> numbers(3 * third, 1);
    {
        const Buffer<int> whole = storage.wrap(std::span{numbers});
        const auto parts = whole.split(3);
        storage.push({.device = first}, add_one_far, write(parts[0]));
        storage.push(double_here, write(parts[1]));
        storage.push({.device = second}, add_one_far, write(parts[2]));
        storage.push({.device = second}, add_one_far, write(whole));
        CHECK(contents(storage, whole) == std::vector<int>(3 * third, 3));
    }
    engine.wait_all();
    CHECK(numbers.back() == 3);
    CHECK(one->bytes_in == third * sizeof(int));
    CHECK(two->bytes_in == 3 * third * sizeof(int));
    CHECK(one->live_bytes + two->live_bytes == 0);
}

TEST_CASE("a device sees what the host changes in a wrap, however the host has waited", "[devices]") {
    enum class Wait : std::uint8_t { all, group, writers, readers, timed, result, guard, callback, new_wrap };
    ON_EVERY_EXECUTOR(options);
    const auto wait = static_cast<Wait>(GENERATE(range(0, 9)));
    INFO("wait " << static_cast<int>(wait));
    std::vector<int> mine(4, 0);
    std::atomic<int> called{0};
    options.stall_interval = 1ms;  // For the callback, which the seeded executor holds back.
    LogBook log{options};
    Engine engine{options};
    Storage storage{engine};
    const Device far = add_far_device(storage, std::make_shared<FarMemory>());
    Buffer<int> wrap = storage.wrap(std::span{mine});
    const Buffer<int> out = storage.buffer<int>(1);
    const Var result = engine.var();
    const Group group = engine.group();
    int seen = -1;
    const auto look = [&](View<int> all, View<int>) { seen = FarMemory::open(all)[3]; };
    for (int round = 0; round < 3; mine[3] = ++round) {
        storage.push({.group = group, .device = far}, look, write(wrap), overwrite(out), write(result));
        switch (wait) {
            case Wait::all:
                engine.wait_all();
                break;
            case Wait::group:
                group.wait();
                break;
            case Wait::writers:
                storage.wait(wrap);
                break;
            case Wait::readers:
                storage.wait(write(wrap));
                break;
            case Wait::timed:
                REQUIRE(storage.wait_for(write(wrap), 1h));
                break;
            case Wait::result:
                engine.wait(result);
                break;
            case Wait::guard:
                std::ignore = contents(storage, out);
                break;
            case Wait::callback:
                engine.on_ready(result, [&](const std::exception_ptr&) { ++called; });
                spin_until([&] { return called > round; });
                break;
            case Wait::new_wrap:
                wrap = {};
                engine.wait_all();
                wrap = storage.wrap(std::span{mine});
                break;
        }
        CHECK(seen == round);
    }
}

TEST_CASE("a wait keeps the copy of those bytes of a wrap that are still in use", "[devices]") {
    ON_EVERY_EXECUTOR(options);
    const auto memory = std::make_shared<FarMemory>();
    std::vector<int> mine(8, 1);
    Engine engine{options};
    Storage storage{engine};
    const Device far = add_far_device(storage, memory);
    const Buffer<int> wrap = storage.wrap(std::span{mine});
    const Var gated = engine.var(), done = engine.var();
    int sum = 0;
    const auto add_up = [&](View<const int> all) {
        std::ranges::for_each(FarMemory::open(all), [&](int each) { sum += each; });
    };
    const Gate gate{engine, {write(gated)}};
    storage.push({.device = far}, ignore, read(wrap.slice(2, 4)), read(gated));
    storage.push({.device = far}, add_up, read(wrap), write(done));
    engine.wait(done);
    mine.front() = mine.back() = 11;
    storage.push({.device = far}, add_up, read(wrap), write(done));
    engine.wait(done);
    CHECK(sum == 8 + 28);
    CHECK(memory->bytes_in == 12 * sizeof(int));
}

TEST_CASE("a failed copy or a full device fails that operation, and loses no data", "[devices]") {
    ON_EVERY_EXECUTOR(options);
    const auto memory = std::make_shared<FarMemory>();
    Engine engine{options};
    Storage storage{engine};
    const Device far = add_far_device(storage, memory, 500);
    const Buffer<int> a = storage.buffer<int>(100, "a"), b = storage.unsized<int>("b");
    storage.push(fill(1), overwrite(a));
    storage.push([](Output<int> out) { std::ranges::fill(out.allocate(150), 2); }, produce(b));

    memory->copies_fail = true;
    storage.push({.device = far}, add_one_far, write(a));
    CHECK(contains(message_of([&] { storage.wait(a); }), ", device 1) failed: the link is down"));
    memory->copies_fail = false;
    storage.push({.device = far}, add_one_far, write(b));
    CHECK(contains(message_of([&] { storage.wait(b); }), "600 bytes for \"b\" on device \"far\""));
    storage.push(
        {.device = far}, [](View<int>) { throw std::runtime_error{"half way"}; }, overwrite(a));
    CHECK_THROWS_AS(storage.wait(a), OpError);

    storage.clear_error(a);
    storage.clear_error(b);
    CHECK(contents(storage, a) == std::vector<int>(100, 1));
    CHECK(contents(storage, b) == std::vector<int>(150, 2));
}

TEST_CASE("a device needs its functions, and belongs to its storage", "[devices]") {
    Engine engine{Options{.workers = 1}};
    Storage storage{engine}, other{engine};
    CHECK_THROWS_AS(storage.add_device({.resource = host_memory()}), std::invalid_argument);
    const Device foreign = add_far_device(other, std::make_shared<FarMemory>());
    for (int count = 0; count < 31; ++count) {
        CHECK_THROWS_AS(storage.push({.device = foreign}, ignore, overwrite(storage.buffer<int>(1))),
                        std::invalid_argument);
        add_far_device(storage, std::make_shared<FarMemory>());
    }
    CHECK_THROWS_AS(add_far_device(storage, std::make_shared<FarMemory>()), std::length_error);
}

}  // namespace rwflow::test
