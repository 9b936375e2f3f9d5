// Grids: their boxes order, poison, move and count as written just the elements that they name.
#include <numeric>
#include <random>

#include "engine/extension.hpp"
#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {
namespace {

using Plane = Grid<int, 2>;
using Pair = Plane::Coordinates;
using PlaneIn = GridView<const int, 2>;
using PlaneOut = GridView<int, 2>;

static_assert(std::is_trivially_copyable_v<PlaneIn> && std::is_trivially_copyable_v<StridedGridView<int, 6>>);
static_assert(std::ranges::random_access_range<GridTiles<Plane>> && std::ranges::forward_range<GridIndices>);

template <class Cells, class Visit>
void for_each_cell(const Cells& cells, Visit visit) {
    for (const std::size_t i : cells.indices(0)) {
        for (const std::size_t j : cells.indices(1)) {
            visit(i, j);
        }
    }
}

// Each element becomes ten times its row, plus its column.
void number_cells(StridedGridView<int, 2> out) {
    for_each_cell(out, [&](std::size_t i, std::size_t j) { out(i, j) = static_cast<int>(10 * i + j); });
}

void look_at_cells(PlaneIn /*in*/) {}

Plane numbered_plane(Storage& storage, Pair extents) {
    Plane made = storage.grid<int, 2>(extents, "plane");
    storage.push(number_cells, overwrite(made));
    return made;
}

std::vector<int> cells_of(Storage& storage, const StridedGrid<int, 2>& box) {
    std::vector<int> cells;
    const auto guard = storage.host_read(box);
    for_each_cell(guard, [&](std::size_t i, std::size_t j) { cells.push_back(guard(i, j)); });
    return cells;
}

void push_sweep(Storage& storage, const Plane& u, const Plane& v, Pair tile_extents) {
    for (const Plane& tile : v.box({1, 1}, {v.extent(0) - 2, v.extent(1) - 2}).tiles(tile_extents)) {
        storage.push(
            [](auto in, auto out) {
                for_each_cell(out, [&](std::size_t i, std::size_t j) {
                    out(i, j) = (in(i - 1, j) + 2 * in(i + 1, j) + 3 * in(i, j - 1) + 4 * in(i, j + 1)) % 1009;
                });
            },
            read(u.box(tile).halo(1)), overwrite(tile));
    }
}

template <class Look>
std::uint64_t look_at_parts(const Plane& grid, Look look) {
    const detail::Variable& variable = *detail::PushList::variable(detail::Grids::range(grid).handle);
    return variable.core->tracking.with_graph([&](detail::Graph&) { return look(variable.rare->parts.regions); });
}

}  // namespace

TEST_CASE("boxes, halos and tiles take the coordinates of the whole grid", "[grids]") {
    Engine engine{{.schedule = Schedule::serial}};
    Storage storage{engine};
    const Plane grid = numbered_plane(storage, {6, 8});
    const Plane box = grid.box({1, 2}, {5, 3});
    const auto is = [](const Plane& some, Pair first, Pair extents) {
        return some.first() == first && some.extents() == extents;
    };
    CHECK(cells_of(storage, box.box({2, 3}, {2, 2})) == std::vector{23, 24, 33, 34});
    CHECK(is(box.halo(1), {0, 1}, {6, 5}));
    CHECK(is(box.halo({0, 2}), {1, 0}, {5, 7}));
    CHECK(is(box.halo(SIZE_MAX), {0, 0}, {6, 8}));
    const auto tiles = box.tiles({2, 2});
    CHECK((tiles.size() == 6 && tiles.counts() == Pair{3, 2}));
    CHECK((is(tiles[2], {3, 2}, {2, 2}) && is(tiles.end()[-1], {5, 4}, {1, 1})));
    CHECK(is(box.tiles({SIZE_MAX, 9})[0], {1, 2}, {5, 3}));

    const Plane none = grid.box({6, 2}, {0, 3});
    CHECK((none.halo(1).size() == 0 && none.tiles({1, 1}).empty() && cells_of(storage, none).empty()));
    CHECK(cells_of(storage, storage.grid<int, 2>({0, 4})).empty());

    CHECK(contains(message_of<std::out_of_range>([&] {
                       return grid.box({1, 2}, {6, 3});
                   }),
                   "cannot take a box of 6 x 3 at (1, 2) from \"plane\", which has 6 x 8"));
    CHECK_THROWS_AS(grid.box({2, 2}, {SIZE_MAX, 1}), std::out_of_range);
    CHECK_THROWS_AS(grid.tiles({1, 0}), std::invalid_argument);
    CHECK_THROWS_AS((storage.grid<int, 2>({SIZE_MAX / 2 + 1, 2})), std::length_error);
    CHECK_THROWS_AS((Plane{storage.buffer<int>(7), {2, 4}}), std::invalid_argument);
    CHECK_THROWS_AS(storage.wait(Plane{}), std::invalid_argument);
    CHECK_THROWS_AS((storage.wrap_strided<int, 2>(nullptr, {2, 2}, {2, 1})), std::invalid_argument);
    int one = 0;
    CHECK_THROWS_AS((storage.wrap_strided<int, 2>(&one, {3, 1}, {PTRDIFF_MIN, 1})), std::length_error);
}

TEST_CASE("a grid may start as zeros, lie on a buffer, and have six dimensions", "[grids]") {
    Engine engine{{.workers = 2}};
    Storage storage{engine};
    const Plane blank = storage.zeros<int, 2>({2, 3});
    storage.host_write(blank.box({0, 1}, {2, 1}))(1, 1) = 5;
    CHECK(cells_of(storage, blank) == std::vector{0, 0, 0, 0, 5, 0});

    const Buffer<int> flat = storage.zeros<int>(730);
    const Grid<int, 6> cube{flat.slice(1, 729), {3, 3, 3, 3, 3, 3}};
    std::vector<decltype(write(cube))> corners;
    for (const auto& tile : cube.tiles({2, 2, 2, 2, 2, 2})) {
        corners.push_back(write(tile));
    }
    corners.push_back(write(cube.box({}, {})));
    storage.push(
        [](const std::vector<GridView<int, 6>>& views) {
            views[0](1, 1, 1, 1, 1, 1) = 1;
            views[63](2, 2, 2, 2, 2, 2) = static_cast<int>(views.size());
        },
        corners);
    const std::vector<int> all = contents(storage, flat);
    CHECK((all[365] == 1 && all[729] == 65 && std::accumulate(all.begin(), all.end(), 0) == 66));
}

TEST_CASE("order, poison and unwritten elements are exact in a grid", "[grids]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Plane grid = storage.grid<int, 2>({3, 4});
    const Plane box = grid.box({1, 1}, {2, 2});
    const auto marks = [&](auto test) {
        std::string text;
        for (const Plane& cell : grid.tiles({1, 1})) {
            text += test(cell) ? 'x' : '.';
        }
        return text;
    };
    storage.push(number_cells, overwrite(box));
    storage.push(number_cells, overwrite(box));
    CHECK(marks([&](const Plane& cell) { return !fails_with<Unwritten>([&] { cells_of(storage, cell); }); }) ==
          ".....xx..xx.");
    {
        const auto guard = storage.host_write(box);
        storage.push(number_cells, overwrite(grid.box({0, 3}, {3, 1})));
        storage.wait(grid.box({0, 3}, {3, 1}));
        storage.push(number_cells, overwrite(box));
        CHECK(marks([&](const Plane& cell) { return caught<Deadlock>([&] { storage.wait(cell); }); }) ==
              ".....xx..xx.");
    }
    storage.push([](PlaneOut) { throw std::runtime_error{"broken"}; }, write(box));
    storage.clear_error(grid.box({0, 2}, {2, 2}));
    CHECK(marks([&](const Plane& cell) { return caught([&] { storage.wait(cell); }); }) == ".....x...xx.");
}

TEST_CASE("sweeps over tiles give the result of one tile, pushed or replayed", "[grids]") {
    ON_EVERY_EXECUTOR(options);
    options.checked_access = GENERATE(false, true);
    Engine engine{options};
    Storage storage{engine};
    const auto solve = [&](Pair tile, bool replays) {
        Plane u = numbered_plane(storage, {9, 11});
        Plane v = numbered_plane(storage, {9, 11});
        const auto two_sweeps = [&] {
            for (int sweep = 0; sweep < 2; ++sweep) {
                push_sweep(storage, u, v, tile);
                std::swap(u, v);
            }
        };
        const Replay replay = capture(engine, two_sweeps);
        for (int round = 0; round < 3; ++round) {
            replays ? static_cast<void>(replay.launch()) : two_sweeps();
        }
        return cells_of(storage, u);
    };
    const std::vector<int> expected = solve({9, 11}, false);
    CHECK(solve({4, 3}, false) == expected);
    CHECK(solve({4, 3}, true) == expected);
}

TEST_CASE("a capture refuses a grid that is swapped, or moved to another box", "[grids]") {
    Engine engine{{.schedule = Schedule::serial}};
    Storage storage{engine};
    Plane u = numbered_plane(storage, {4, 4});
    Plane v = numbered_plane(storage, {4, 4});
    const bool swaps = GENERATE(false, true);
    const auto step = [&] {
        push_sweep(storage, u, v, {1, 1});
        swaps ? std::swap(u, v) : static_cast<void>(u = u.box({0, 0}, {2, 4}));
    };
    CHECK(contains(message_of<std::logic_error>([&] { return capture(engine, step); }), "replace the handle"));
}

// The boxes repeat, so parts remember their neighbours; new boxes and whole writers make them forget.
TEST_CASE("random boxes that are named again keep their push order", "[grids]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Plane grid = numbered_plane(storage, {8, 8});
    const Plane serial = numbered_plane(storage, {8, 8});
    std::mt19937 random{static_cast<unsigned>(options.seed + options.workers)};
    const auto draw = [&] {
        const Pair first{random() % 8, random() % 8};
        return grid.box(first, {1 + random() % (8 - first[0]) / 2, 1 + random() % (8 - first[1])});
    };
    std::vector<Plane> boxes(16);
    std::ranges::generate(boxes, draw);
    const auto stir = [](PlaneIn in, PlaneOut out) {
        int sum = 0;
        for_each_cell(in, [&](std::size_t i, std::size_t j) { sum = (3 * sum + in(i, j)) % 1009; });
        for_each_cell(out, [&](std::size_t i, std::size_t j) { out(i, j) = (2 * out(i, j) + sum) % 1009; });
    };
    const auto add_one = [](PlaneOut out) { for_each_cell(out, [&](std::size_t i, std::size_t j) { ++out(i, j); }); };
    {
        const auto model = storage.host_write(serial);
        const auto in_model = [&](const Plane& box) {
            return detail::Grids::view<int, GridLayout::rows>(
                std::as_writable_bytes(std::span{&model(box.first(0), box.first(1)), 1}), read(box).axes);
        };
        for (int step = 0; step < 1500; ++step) {
            if (step % 50 == 0) {
                boxes[random() % boxes.size()] = step % 400 == 0 ? grid : draw();
            }
            const Plane& from = boxes[random() % boxes.size()];
            const Plane& to = boxes[random() % boxes.size()];
            if (step % 7 == 0) {
                storage.push(add_one, commute(to));
                add_one(in_model(to));
            } else {
                storage.push(stir, read(from), write(to));
                stir(in_model(from), in_model(to));
            }
            if (step % 300 == 0) {
                storage.wait(write(from));
            }
        }
    }
    CHECK(cells_of(storage, grid) == cells_of(storage, serial));
}

TEST_CASE("tiles that are named again need no search, and other boxes do not pile up", "[grids]") {
    Engine engine{{.schedule = Schedule::serial}};
    Storage storage{engine};
    const Plane u = numbered_plane(storage, {50, 50});
    const Plane v = numbered_plane(storage, {50, 50});
    const auto steps_of_two_sweeps = [&] {
        const auto steps = [&] { return look_at_parts(u, [](const auto& index) { return index.steps(); }); };
        push_sweep(storage, u, v, {4, 4});
        const std::uint64_t before = steps();
        push_sweep(storage, v, u, {4, 4});
        return steps() - before;
    };
    CHECK(steps_of_two_sweeps() > 144);
    steps_of_two_sweeps();
    CHECK(steps_of_two_sweeps() == 0);

    for (const Plane& cell : u.tiles({1, 1})) {
        storage.push(look_at_cells, read(cell.halo(1)));
    }
    CHECK(look_at_parts(u, [](const auto& index) { return index.size(); }) < 1300);
}

TEST_CASE("wraps with strides name only their own elements", "[grids]") {
    ON_EVERY_EXECUTOR(options);
    std::vector<int> mine(12, -1);
    Engine engine{options};
    Storage storage{engine};
    const auto even = storage.wrap_strided<int, 2>(mine.data(), {2, 2}, {2, 6});
    const auto odd_reversed = storage.wrap_strided<int, 2>(&mine[11], {2, 3}, {-6, -2});
    {
        const auto guard = storage.host_write(even);
        storage.push(number_cells, overwrite(odd_reversed));
        CHECK(cells_of(storage, odd_reversed.box({1, 1}, {1, 2})) == std::vector{11, 12});
        storage.push(number_cells, overwrite(even));
        CHECK_THROWS_AS(storage.wait(storage.wrap(std::span{mine}.subspan(8, 1))), Deadlock);
    }
    CHECK(cells_of(storage, storage.wrap<int, 2>(mine.data(), {3, 4})) ==
          std::vector{0, 12, 10, 11, -1, 10, 1, 2, 11, 1, -1, 0});
}

TEST_CASE("only the bytes of a box move to a device and back", "[grids]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const auto memory = std::make_shared<FarMemory>();
    const Device far = add_far_device(storage, memory);
    const Plane u = numbered_plane(storage, {8, 8});
    const Plane tile = u.box({2, 2}, {2, 3});
    storage.prefetch(tile.halo(1), far);
    storage.push(
        {.device = far}, [](PlaneOut out) { *FarMemory::flip(&out(3, 4)) = -1; }, write(tile));
    CHECK(cells_of(storage, u.box({3, 3}, {2, 3})) == std::vector{33, -1, 35, 43, 44, 45});
    CHECK(memory->bytes_in == 20 * sizeof(int));
    CHECK(memory->bytes_out == 2 * sizeof(int));
}

TEST_CASE("checked access fails a write outside a box, and spares the neighbours", "[grids]") {
    Engine engine{{.schedule = Schedule::serial, .checked_access = true}};
    Storage storage{engine};
    const std::size_t columns = GENERATE(8, 20000);
    const std::size_t rows = GENERATE(1, 2);
    const Pair stray = GENERATE(Pair{2, 5}, Pair{3, 1}, Pair{1, 2}, Pair{5, 3}, Pair{0, 0});
    const Plane u = storage.zeros<int, 2>({6, columns}, "u");
    storage.push([stray](PlaneOut out) { out(stray[0], stray[1]) = 7; }, write(u.box({2, 2}, {rows, 3})));
    CHECK(contains(message_of([&] { engine.wait_all(); }), "went outside a box of \"u\""));
    CHECK(cells_of(storage, u.box(stray, {1, 1})) == std::vector{0});

    const Plane other = u.box({0, 6}, {3, 2});
    {
        const auto guard = storage.host_write(other);
        guard(2, 7) = 9;
        storage.push(number_cells, overwrite(u.box({1, 0}, {1, 2})));
    }
    CHECK(cells_of(storage, u.box({1, 0}, {1, 2})) == std::vector{10, 11});
    CHECK(cells_of(storage, other) == std::vector{0, 0, 0, 0, 0, 9});
    storage.push([](PlaneIn in) { const_cast<volatile int&>(in(1, 6)) = 1; }, read(other));
    CHECK(fails_with<BadAccess>([&] { engine.wait_all(); }));
}

template <std::size_t Rank, class Box = Grid<int, Rank>>
constexpr int calls_that_take_a_pair() {
    using Full = typename Box::Coordinates;
    using Steps = std::array<std::ptrdiff_t, Rank>;
    return static_cast<int>(std::ranges::count(std::array{
        requires(Storage& s) { s.grid<int, Rank>({4, 5});
}
, requires(Storage& s) { s.zeros<int, Rank>({4, 5}, "z"); }
, requires(Storage& s) { s.wrap<int, Rank>(nullptr, {4, 5}); }
, requires(Storage& s) { s.wrap_strided<int, Rank>(nullptr, {4, 5}, Steps{}); }
, requires(Storage& s) { s.wrap_strided<int, Rank>(nullptr, Full{}, {5, 1}); }
, requires(Buffer<int> b) { Box{b, {4, 5}}; }
, requires(Box b) { b.box({1, 1}, Full{}); }
, requires(Box b) { b.box(Full{}, {1, 1}); }
, requires(Box b) { b.box({1, 1}, {1, 1}); }
, requires(Box b) { b.halo({1, 1}); }
, requires(Box b) { b.tiles({1, 1}); }
}  // namespace rwflow::test
, true));
}
static_assert(calls_that_take_a_pair<2>() == 11 && calls_that_take_a_pair<3>() == 0);

}  // namespace rwflow::test
