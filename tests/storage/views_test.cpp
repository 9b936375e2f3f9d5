// Slices, boxes and wraps: they order, poison and count as written just the bytes that they name.
#include <numeric>

#include "engine/extension.hpp"
#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {
namespace {

Buffer<int> filled_buffer(Storage& storage, std::size_t count) {
    Buffer<int> made = storage.buffer<int>(count, "filled");
    storage.push(fill(1), overwrite(made));
    return made;
}

// A column of a square matrix of `int`.
detail::Region column_of(std::size_t side, std::size_t column) {
    const detail::Region::Dimension rows{static_cast<std::ptrdiff_t>(side * sizeof(int)), side};
    return detail::Region::box(column * sizeof(int), sizeof(int), {&rows, 1});
}

std::size_t parts_listed(const Buffer<int>& buffer) {
    const detail::Variable& variable = *detail::PushList::variable(detail::Buffers::range(buffer).handle);
    return variable.core->tracking.with_graph(
        [&](detail::Graph&) { return variable.rare != nullptr ? variable.rare->parts.regions.size() : 0; });
}

/// An operation on buffers that ends when the test says so.
class HeldOpen {
public:
    template <class... Accesses>
    HeldOpen(Engine& engine, Storage& storage, const Accesses&... accesses)
        : flag_{engine.var()}, gate_{engine, {write(flag_)}} {
        storage.push(ignore, accesses..., read(flag_));
    }
    void finish() { gate_.open(); }

private:
    Var flag_;
    Gate gate_;
};

constexpr auto break_down = [](auto... /*views*/) { throw std::runtime_error{"broken"}; };

}  // namespace

TEST_CASE("making a view orders nothing", "[views]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> data = filled_buffer(storage, 100);
    const HeldOpen reader{engine, storage, read(data.slice(0, 60))};
    const auto whole = storage.host_read(data);
    CHECK(storage.host_read(data.slice(30, 40))[0] == 1);
}

TEST_CASE("views leave nothing behind once their operations have ended", "[views]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> data = filled_buffer(storage, 1000);
    HeldOpen writer{engine, storage, write(data)};
    for (std::size_t first = 0; first < 500; ++first) {
        storage.push(ignore, read(data.slice(first, 64)));
    }
    CHECK(parts_listed(data) == 500);
    writer.finish();
    engine.wait_all();
    detail::Internals::core(engine)->tracking.with_graph(
        [](detail::Graph& graph) { spin_until([&] { return !graph.shards.sweep(); }); });
    CHECK(parts_listed(data) == 0);
}

TEST_CASE("columns of a matrix run beside each other, and a row follows them all", "[views]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> matrix = storage.buffer<int>(9, "matrix");
    const auto column = [&](std::size_t index, int value) {
        const auto body = [value](View<int> out) { out[0] = out[3] = out[6] = value; };
        storage.push(body, detail::Buffers::in_box(overwrite(matrix), column_of(3, index)));
    };
    column(0, 10);
    HeldOpen first{engine, storage, detail::Buffers::in_box(write(matrix), column_of(3, 0))};
    column(1, 11);
    storage.wait(matrix.slice(4, 1));
    CHECK_FALSE(storage.wait_for(matrix.slice(3, 3), 0s));
    first.finish();
    CHECK(message_of([&] { return contents(storage, matrix.slice(3, 3)); }).find("bytes 20 to 23") !=
          std::string::npos);
    column(2, 12);
    CHECK(contents(storage, matrix) == std::vector{10, 11, 12, 10, 11, 12, 10, 11, 12});
    CHECK_THROWS_AS(storage.push(ignore, detail::Buffers::in_box(read(matrix), column_of(4, 0))), std::out_of_range);
}

TEST_CASE("poison and healing are exact to the byte", "[views]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> data = filled_buffer(storage, 9);
    const auto poisoned = [&] {
        std::string marks;
        for (const Buffer<int>& element : data.split(9)) {
            marks += caught([&] { storage.wait(element); }) ? 'x' : '.';
        }
        return marks;
    };
    storage.push(break_down, write(data.slice(1, 7)));
    CHECK(poisoned() == ".xxxxxxx.");
    storage.push(ignore, detail::Buffers::in_box(overwrite(data), column_of(3, 1)));
    CHECK(poisoned() == "..xx.xx..");
    storage.clear_error(data.slice(3, 3));
    CHECK(poisoned() == "..x...x..");
    storage.push({.always = true}, ignore, read(data.slice(2, 1)), overwrite(data));
    CHECK(poisoned() == "..x......");
    storage.push(ignore, overwrite(data.slice(2, 1)));
    CHECK_NOTHROW(storage.wait(data));
}

TEST_CASE("a failed commute poisons each byte when the run of commutes on that byte ends", "[views]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> data = filled_buffer(storage, 4);
    const auto add = [](View<int> sum) { ++sum[0]; };
    storage.push(break_down, commute(data));
    storage.push(ignore, read(data.slice(0, 2)));
    storage.push(add, commute(data.slice(0, 2)));
    storage.push(add, commute(data.slice(2, 2)));
    CHECK_THROWS_AS(storage.wait(data.slice(2, 2)), OpError);
    storage.clear_error(data);
    CHECK(contents(storage, data) == std::vector{1, 1, 2, 1});
}

TEST_CASE("an access to an empty slice may outlive that slice's handle", "[views]") {
    Engine engine{Options{.schedule = Schedule::serial}};
    Storage storage{engine};
    const Buffer<int> whole = storage.zeros<int>(4);
    const std::vector parts{read(whole.slice(0, 1)), read(whole.slice(1, 0))};
    std::vector<Buffer<int>> others(100);  // One would get the memory of a buffer that is gone.
    std::ranges::generate(others, [&] { return storage.zeros<int>(4); });
    std::size_t seen = 0;
    storage.push([&](const std::vector<View<const int>>& in) { seen = in[0].size() + in[1].size(); }, parts);
    engine.wait_all();
    CHECK(seen == 1);
}

TEST_CASE("commutes on one slice may swap places", "[views]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> data = filled_buffer(storage, 4);
    const HeldOpen first{engine, storage, commute(data.slice(1, 2))};
    const Var done = engine.var();
    storage.push(ignore, commute(data.slice(1, 2)), write(done));
    engine.wait(done);
    CHECK_FALSE(storage.wait_for(data.slice(2, 2), 0s));
}

TEST_CASE("wraps that overlap are the same data", "[views]") {
    ON_EVERY_EXECUTOR(options);
    std::vector<int> mine(10);
    Engine engine{options};
    Storage storage{engine};
    Storage other{engine};
    const auto wrap = [&](std::size_t first, std::size_t count) {
        return storage.wrap(std::span{mine}.subspan(first, count));
    };
    SECTION("a writer follows one whose wrap is dropped, and others do not") {
        HeldOpen first{engine, storage, write(wrap(0, 4))};
        CHECK(storage.wait_for(write(wrap(4, 6)), 0s));
        CHECK_FALSE(other.wait_for(other.wrap(std::span{mine}.subspan(3, 2)), 0s));
    }
    SECTION("readers stay unordered") {
        const HeldOpen reader{engine, storage, read(wrap(0, 10))};
        CHECK(storage.host_read(wrap(0, 10))[0] == 0);
        CHECK_FALSE(storage.wait_for(write(wrap(9, 1)), 0s));
    }
    SECTION("pending slices of a wrap meet a later wrap") {
        const Buffer<int> all = wrap(0, 10);
        const HeldOpen writer{engine, storage, write(all.slice(2, 2))};
        CHECK(storage.wait_for(wrap(4, 3), 0s));
        CHECK_FALSE(storage.wait_for(wrap(3, 3), 0s));
    }
    SECTION("poison lasts while a wrap covers the bytes") {
        Buffer<int> left = wrap(0, 6);
        const Buffer<int> right = wrap(4, 6);
        storage.push(break_down, write(left));
        CHECK_THROWS_AS(storage.wait(right), OpError);
        left = {};
        engine.wait_all();
        CHECK_NOTHROW(storage.wait(wrap(0, 4)));
        CHECK_THROWS_AS(storage.wait(wrap(0, 5)), OpError);
    }
}

TEST_CASE("a device sees what is written through another wrap, and the host what the device writes", "[views]") {
    ON_EVERY_EXECUTOR(options);
    std::vector<int> mine(4, 1);
    Engine engine{options};
    Storage storage{engine};
    const auto memory = std::make_shared<FarMemory>();
    const Device far = add_far_device(storage, memory);
    const auto twice = [](View<int> view) { std::ranges::for_each(FarMemory::open(view), [](int& x) { x *= 2; }); };
    const Buffer<int> all = storage.wrap(std::span{mine}, "all");
    const Buffer<int> tail = storage.wrap(std::span{mine}.last(2), "tail");
    storage.push({.device = far}, twice, write(all));
    storage.push([](View<int> view) { ++view[0]; }, write(tail));
    storage.push({.device = far}, twice, write(all));
    storage.push({.device = far}, twice, write(storage.wrap(std::span{mine}.first(1))));
    storage.wait(write(all));
    CHECK(mine == std::vector{8, 4, 6, 4});
    CHECK(memory->bytes_in == 7 * sizeof(int));

    mine[3] = 0;
    storage.push({.device = far}, twice, write(all));
    storage.wait(all);
    CHECK(mine == std::vector{16, 8, 12, 0});
    CHECK(message_of<std::invalid_argument>([&] {
              storage.push({.device = far}, ignore, write(all), read(tail));
          }).find("wrap the same memory") != std::string::npos);
    memory->copies_fail = true;
    storage.push({.device = far}, twice, write(all));
    CHECK(fails_with<std::runtime_error>([&] { storage.wait(all); }));
}

TEST_CASE("a replay orders slices and wraps by their bytes", "[views]") {
    ON_EVERY_EXECUTOR(options);
    std::vector<int> mine(4, 1);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> all = storage.wrap(std::span{mine});
    const auto add_first = [](View<const int> in, View<int> out) { out[0] += in[0]; };
    const Replay step = capture(engine, [&] {
        for (std::size_t index = 1; index < 4; ++index) {
            storage.push(add_first, read(storage.wrap(std::span{mine}.subspan(index - 1, 1))),
                         write(all.slice(index, 1)));
        }
    });
    for (int launch = 0; launch < 5; ++launch) {
        step.launch();
    }
    CHECK(contents(storage, all) == std::vector{1, 6, 21, 56});
}

}  // namespace rwflow::test
