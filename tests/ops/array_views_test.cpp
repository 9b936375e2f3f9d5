// Strided views of arrays. tests/python/test_indexing.py compares many more with NumPy.
#include <numeric>

#include "tests/ops/layers_rig.hpp"
#include "tests/support/cuda/stand_in.hpp"

namespace rwflow::test {
namespace {

using ops::ellipsis;
using ops::Index;
using ops::new_axis;
using ops::Slice;
using Numbers = std::vector<double>;

constexpr Slice evens{.step = 2};
constexpr Slice odds{.start = 1, .step = 2};
constexpr Slice backwards{.step = -1};

Array counting(Rig& rig, const Shape& shape) {
    Numbers values(shape.size());
    std::iota(values.begin(), values.end(), 0);
    return rig.make(values, shape);
}

void fail_on(const Array& view) {
    const auto kernel = [](Context&, ops::ArrayView<double>) { throw std::runtime_error{"no data"}; };
    ops::push({"fail", ops::here()}, {}, kernel, ops::update<double>(view));
}

/// A view, with the place that each of its elements has in the whole array.
struct PlacedView {
    Array array;
    std::vector<std::size_t> places;
};

// `whole` has 6 elements on each of its three axes.
PlacedView draw_view(const Array& whole, const std::array<std::ptrdiff_t, 3>& counts, std::mt19937& random) {
    std::array axes{0, 1, 2};
    std::ranges::shuffle(axes, random);
    std::vector<Index> indexes;
    std::vector<std::size_t> places{0};
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        const std::ptrdiff_t count = counts[axis];
        const auto gap = static_cast<std::ptrdiff_t>(count > 3 ? 1 : 1 + random() % 2);
        const auto lowest = static_cast<std::ptrdiff_t>(random() % (6 - gap * (count - 1)));
        const std::ptrdiff_t highest = lowest + gap * (count - 1);
        const Slice slice = random() % 2 == 0 ? Slice{lowest, highest + 1, gap} : Slice{highest, lowest - 7, -gap};
        indexes.emplace_back(slice);
        for (const std::size_t outer : std::exchange(places, {})) {
            for (std::ptrdiff_t index = 0; index < count; ++index) {
                places.push_back(outer +
                                 (slice.start.value_or(0) + index * slice.step) * std::array{36, 6, 1}[axes[axis]]);
            }
        }
    }
    return {whole.transpose(axes).view(indexes), places};
}

void change_random_views(Rig& rig) {
    const Array whole = counting(rig, {6, 6, 6});
    Numbers expected = values_of(whole);
    std::mt19937 random{5};
    for (int round = 0; round < 60; ++round) {
        std::array<std::ptrdiff_t, 3> counts{};
        std::ranges::generate(counts, [&] { return 1 + random() % 6; });
        const PlacedView target = draw_view(whole, counts, random);
        const PlacedView source = draw_view(whole, counts, random);
        const Array to = target.array.on(random() % 3 == 0 ? Device{} : rig.device);
        round % 3 == 0   ? assign(to, source.array)
        : round % 3 == 1 ? to -= source.array
                         : assign(to, relu(source.array) + 1);
        const Numbers before = expected;
        for (std::size_t index = 0; index < target.places.size(); ++index) {
            const double value = before[source.places[index]];
            double& element = expected[target.places[index]];
            element = std::array{value, element - value, std::max(value, 0.0) + 1}[round % 3];
        }
    }
    CHECK(values_of(whole) == expected);
}

TEST_CASE("a view selects what NumPy's index does", "[strided]") {
    Rig rig;
    const Array x = counting(rig, {3, 4});
    CHECK(values_of(x.view({Slice{1, -1}, evens})) == Numbers{4, 6});
    CHECK(values_of(x.view({backwards, -1})) == Numbers{11, 7, 3});
    CHECK(values_of(x.view({Slice{-9, 9, PTRDIFF_MAX}, Slice{9, -9, -3}})) == Numbers{3, 0});
    CHECK(values_of(x.transpose().rows(1, 2)) == Numbers{1, 5, 9, 2, 6, 10});
    CHECK(x.view({1, 2}).item<double>() == 6);
    CHECK(x.view({new_axis, ellipsis, new_axis, Slice{3, 1}}).shape() == Shape{1, 3, 1, 0});
    CHECK(x.view({Slice{1}}).is_contiguous());
    CHECK(x.transpose().transpose({-1, 0}).is_contiguous());
    CHECK_FALSE(x.view({ellipsis, evens}).overlaps(x.view({backwards, odds})));
    CHECK(x.view({ellipsis, evens}).overlaps(x.view({1})));

    fill(x.view({ellipsis, evens}).reshape({2, 3}).view({1}), -1);
    CHECK(values_of(x) == Numbers{0, 1, 2, 3, 4, 5, -1, 7, -1, 9, -1, 11});
}

TEST_CASE("a bad view is refused", "[strided]") {
    Rig rig;
    const Array x = counting(rig, {3, 4});
    const auto range_error = [&](std::initializer_list<Index> indexes) {
        return message_of<std::out_of_range>([&] { return x.view(indexes); });
    };
    CHECK(contains(range_error({0, -5}), "index -5 is out of bounds for axis 1 with size 4"));
    CHECK(contains(range_error({SIZE_MAX}), "out of bounds"));
    CHECK(contains(range_error({0, 0, 0}), "too many indices"));
    CHECK(contains(range_error({ellipsis, ellipsis}), "single ellipsis"));
    CHECK(contains(range_error({new_axis, new_axis, new_axis, new_axis, new_axis}), "more than 6 axes"));
    CHECK(contains(refusal([&] { return x.view({Slice{.step = 0}}); }), "cannot be zero"));
    CHECK(contains(refusal([&] { return x.transpose({0, -2}); }), "each axis of the shape (3, 4) once"));
    CHECK(contains(refusal([&] { return x.transpose().reshape({12}); }), "Reshape a copy"));
    CHECK(contains(refusal([&] { return x.transpose().buffer<double>(); }), "not contiguous"));
    CHECK(contains(refusal([&] { return rig.late(x).view({0}); }), "decides the size"));
    CHECK(contains(refusal([&] { return Array{}.view({ellipsis}); }), "empty or moved from"));
}

TEST_CASE("overlapping views are assigned as if the source were copied first", "[strided]") {
    ON_EVERY_EXECUTOR(options);
    options.checked_access = options.workers == 1;
    {
        Rig rig{options};
        change_random_views(rig);
    }
    CHECK(stand_in::take_violations().empty());
}

TEST_CASE("a view of rank 6 with steps leaves the elements between its own alone", "[strided]") {
    Rig rig;
    const Array x = ops::full(rig.storage, {3, 3, 3, 3, 3, 3}, 1, DType::float64);
    fail_on(x.view({0, 0, 0, 0, 0, 1}));
    fill(x.view({evens, evens, evens, evens, evens, evens}).on(rig.device), 2);
    CHECK_THROWS_AS(x.wait(), OpError);
    fill(x.view({0, 0, 0, 0, 0, 1}), 1);
    CHECK(sum(x).item<double>() == 729 + 64);
}

TEST_CASE("a large view is shared among the workers", "[strided]") {
    Rig rig;
    const Array x = ops::full(rig.storage, {300, 1001}, 1, DType::float64);
    const Array ramp = counting(rig, {500});
    x.view({backwards, odds}) += ramp.view({backwards});
    CHECK(values_of(min(x, 0).view({odds})) == values_of(ramp.view({backwards}) + 1));
    CHECK(sum(x).item<double>() == 300 * (1001 + 499 * 250));
}

TEST_CASE("only operations on views that share an element are ordered", "[strided]") {
    ON_EVERY_EXECUTOR(options);
    Rig rig{options};
    const Array x = counting(rig, {2, 4});
    const Var closed = rig.engine.var();
    Gate gate{rig.engine, {write(closed)}};
    rig.storage.push([](View<double>) {}, write(x.view({1, 0}).buffer<double>()), read(closed));
    x.view({ellipsis, evens}) *= 10;
    x.view({ellipsis, odds}) *= -1;
    relu_in_place(x.view({backwards, 1}));
    CHECK(values_of(x.view({ellipsis, odds})) == Numbers{0, -3, 0, -7});
    CHECK_FALSE(rig.storage.wait_for(x.view({0, 2}).buffer<double>(), 0s));
    gate.open();
    CHECK(values_of(x) == Numbers{0, 0, 20, -3, 40, 0, 60, -7});
}

TEST_CASE("poison and unwritten elements are those of the view", "[strided]") {
    ON_EVERY_EXECUTOR(options);
    Rig rig{options};
    const Array x = ops::empty(rig.storage, {2, 4}, DType::float64, rig.device);
    fill(x.view({ellipsis, evens}), 1);
    CHECK(sum(x.view({backwards, evens})).item<double>() == 4);
    CHECK(fails_with<Unwritten>([&] { sum(x.view({ellipsis, 1})).wait(); }));
    fill(x.view({ellipsis, odds}), 2);

    fail_on(x.view({ellipsis, odds}));
    CHECK_NOTHROW(x.view({ellipsis, evens}).wait());
    fill(x.view({ellipsis, 1}), 3);
    CHECK(values_of(x.view({ellipsis, Slice{0, 3}})) == Numbers{1, 3, 1, 1, 3, 1});
    CHECK(contains(message_of([&] { return values_of(x.view({ellipsis, 3})); }), "no data"));
}

TEST_CASE("a kernel that expects contiguous elements takes views", "[strided]") {
    Rig rig;
    const Array x = counting(rig, {3, 4});
    const auto kernel = [](Context&, ops::ArrayView<const double> in, ops::ArrayView<double> changed,
                           ops::ArrayView<double> out, ops::Result<double> result) {
        std::ranges::transform(in, changed, changed.begin(), std::plus{});
        std::partial_sum(in.begin(), in.end(), out.begin());
        std::ranges::copy(in, result.allocate(in.shape()).begin());
    };
    ops::push({"columns", ops::here()}, {}, kernel, ops::input<double>(x.view({backwards, 0})),
              ops::update<double>(x.view({ellipsis, 1})), ops::output<double>(x.view({ellipsis, 2})),
              ops::result<double>(x.view({ellipsis, 3})));
    CHECK(values_of(x) == Numbers{0, 9, 8, 8, 4, 9, 12, 4, 8, 9, 12, 0});

    const Array square = x.view({Slice{0, 2}, evens});
    matmul_into(square.transpose(), square, square);
    CHECK(values_of(square) == Numbers{32, 48, 96, 176});
    CHECK(values_of(boolean_mask(x.view({ellipsis, 3}), less(x, 40).view({ellipsis, 0}))) == Numbers{8, 0});
}

TEST_CASE("views are captured", "[strided]") {
    ON_EVERY_EXECUTOR(options);
    Rig rig{options};
    const auto step = [](const Array& x) {
        x.view({Slice{1}, evens}) += x.view({Slice{0, -1}, evens});
        assign(x.view({backwards}), x);
        relu_in_place(x.view({ellipsis, 1}));
        x.view({ellipsis, 3}) -= sum(x.view({ellipsis, evens}), 1);
    };
    Array x = counting(rig, {3, 4});
    const Array expected = copy(x);
    const Replay replay = capture(rig.engine, [&] { step(x); });
    for (int launch = 0; launch < 12; ++launch) {
        replay.launch();
        step(expected);
    }
    CHECK(values_of(x) == values_of(expected));

    const auto turn = [&] {
        x += 1;
        x = x.view({backwards});
    };
    CHECK(contains(message_of<std::logic_error>([&] { return capture(rig.engine, turn); }), "replace the handle"));
}

}  // namespace
}  // namespace rwflow::test
