// Arrays as handles, and operators written as docs/reference/arrays.md says.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <rwflow/ops.hpp>

#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

using Floats = std::vector<float>;
using Ints = std::vector<std::int32_t>;
using test::message_of;

std::string place(int line) { return "(array_test.cpp:" + std::to_string(line) + ")"; }

template <class Call>
std::string refusal(Call&& call) {
    return message_of<std::invalid_argument>(call);
}

Array positives(const Array& x, Caller caller = here()) {
    Array y = empty_beside(x, {unknown}, x.dtype());
    const auto kernel = [](Context&, ArrayView<const float> in, Result<float> out) {
        const auto positive = [](float value) { return value > 0; };
        std::ranges::copy_if(in, out.allocate({std::ranges::count_if(in, positive)}).begin(), positive);
    };
    push({"positives", caller}, x.device(), kernel, input<float>(x), result<float>(y));
    return y;
}

TEST_CASE("an array outlives its storage, and views share its elements", "[arrays]") {
    Engine engine;
    Array x;
    {
        Storage storage{engine};
        x = from_host(storage, Floats{1, -2, 3, 4, -5, 6}, {3, 2});
    }
    CHECK(x.rows(1, 2).to_vector<float>() == Floats{3, 4, -5, 6});
    CHECK(x.reshape({unknown, 3}).shape() == Shape{2, 3});
    CHECK(x.rows(0, 2).overlaps(x.rows(1, 2)));
    CHECK_FALSE(x.rows(0, 1).overlaps(x.rows(1, 2)));
    const Array kept = positives(x);
    CHECK(kept.shape() == Shape{unknown});
    CHECK(kept.reshape({2, unknown}).wait_shape() == Shape{2, 2});
    CHECK(positives(kept).to_vector<float>() == Floats{1, 3, 4, 6});
}

TEST_CASE("on a buffer of bool, every byte but 0 is true", "[arrays]") {
    Engine engine;
    Storage storage{engine};
    std::array<std::uint8_t, 4> bytes{2, 0, 255, 1};
    const Array flags{storage.wrap(std::span{reinterpret_cast<bool*>(bytes.data()), bytes.size()}), {4}};
    CHECK(flags.to_vector<bool>() == std::vector{true, false, true, true});
    CHECK(sum(flags).item<std::int32_t>() == 3);
    CHECK(argmax(flags).item<std::int32_t>() == 0);
    CHECK(cast(flags.rows(0, 3), DType::int32).to_vector<std::int32_t>() == Ints{1, 0, 1});
    CHECK(sum(equal(flags, 1)).item<std::int32_t>() == 3);
    CHECK(equal(flags.rows(0, 1), flags.rows(2, 1)).item<bool>());
    CHECK(boolean_mask(from_host(storage, Ints{1, 2, 3, 4}, {4}), flags).to_vector<std::int32_t>() == Ints{1, 3, 4});
}

TEST_CASE("an array on a buffer shares its elements, and from_host copies", "[arrays]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    Floats memory{1, 2, 3, 4};
    const Array copied = from_host(storage, memory, {unknown, 2});
    const Array wrapped{storage.wrap(std::span{memory}), {2, 2}};
    wrapped.rows(1, 1) *= 10;
    wrapped.wait();
    CHECK(memory == Floats{1, 2, 30, 40});
    CHECK(copied.to_vector<float>() == Floats{1, 2, 3, 4});
    CHECK(storage.host_read(copied.buffer<float>())[3] == 4);
    CHECK(less(copied, 3).to_vector<bool>() == std::vector{true, true, false, false});
}

TEST_CASE("to the standard library, a shape is as long as its rank", "[arrays]") {
    const Shape shape{40, 50};
    CHECK(std::ranges::size(shape) == 2);
    CHECK(std::span<const std::size_t>{shape}.size() == 2);
    CHECK(may_match(shape, {unknown, 50}));
}

TEST_CASE("a mismatch throws at the call, with both shapes and the line", "[arrays]") {
    Engine engine;
    Storage storage{engine};
    const Array a = full(storage, {2, 3}, 1);
    const Array b = full(storage, {4}, 1);
    const std::string shapes = ": the shapes (2, 3) and (4,) do not match";
    CHECK(contains(refusal([&] { return a + b; }), "add " + place(__LINE__) + shapes));
    CHECK(contains(refusal([&] { a *= b; }), "multiply " + place(__LINE__) + shapes));
    CHECK(contains(refusal([&] { assign(a, b); }), "assign " + place(__LINE__) + shapes));
    CHECK(contains(refusal([&] { return a.reshape({4}); }), "reshape " + place(__LINE__) + shapes));
    CHECK(contains(refusal([&] { return boolean_mask(a, less(b, 2)); }), place(__LINE__) + shapes));
    CHECK(contains(refusal([&] { a.rows(0, 1) += a; }), "(1, 3) and (2, 3)"));
    CHECK(contains(refusal([&] { return boolean_mask(a, less(sum(a, 1), 9)) - b; }), "(?, 3) and (4,)"));
    CHECK(contains(refusal([&] { return less(a, cast(b, DType::int32)); }), "float32 (2, 3) and int32 (4,)"));
    CHECK(contains(refusal([&] { return positives(cast(b, DType::uint8)); }), "is uint8, not float32"));
    CHECK(a.to_vector<float>() == Floats(6, 1));
    engine.wait_all();
}

TEST_CASE("a mismatch that shows later fails the operation with the same message", "[arrays]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Array four = full(storage, {4}, 1);
    const Array three = full(storage, {3}, 1);
    const auto check = [&](auto use) {
        const std::string at_once = refusal([&] { return use(three); });
        REQUIRE(contains(at_once, "array_test.cpp"));
        const Array late = use(positives(three));
        const auto error = test::caught([&] { late.wait(); });
        REQUIRE(error);
        CHECK(refusal([&] { std::rethrow_exception(error->cause()); }) == at_once);
        CHECK(contains(error->location().file, "array_test.cpp"));
    };
    check([&](const Array& x) { return sum(x + four); });
    check([&](const Array& x) { return boolean_mask(four, less(x, 2)); });
    check([&](const Array& x) { return copy(x.reshape({2, unknown})); });
    check([&](const Array& x) { return max(x.shape().known() ? x.rows(0, 0) : positives(0 - x)); });
    check([&](const Array& x) {
        Array target = copy(four);
        target -= x;
        return target;
    });
    check([&](const Array& x) {
        Array target = copy(four);
        assign(target, x);
        return target;
    });
}

TEST_CASE("bad arguments are refused", "[arrays]") {
    Engine engine;
    Storage storage{engine};
    Storage other{engine};
    const Array x = full(storage, {2, 3}, 1, DType::uint8);
    CHECK(contains(refusal([&] { return x + 0.5; }), "uint8 cannot hold 0.5"));
    CHECK(contains(refusal([&] { x -= 256; }), "uint8 cannot hold 256"));
    CHECK(contains(refusal([&] { fill(cast(x, DType::int32), NAN); }), "int32 cannot hold nan"));
    CHECK(contains(refusal([&] { return full(storage, {}, 2, DType::boolean); }), "bool cannot hold 2"));
    CHECK(contains(refusal([&] { return less(x, 1) + less(x, 2); }), "no arithmetic on bool"));
    CHECK(contains(refusal([&] { return maximum(1, 2); }), "both operands are numbers"));
    CHECK(contains(refusal([&] { return sum(x, 2); }), "(2, 3) has no axis 2"));
    CHECK(contains(refusal([&] { return sum(x, -3); }), "(2, 3) has no axis -3"));
    CHECK(contains(refusal([&] { return argmax(x.rows(0, 0), 0); }), "(0, 3) has no element"));
    CHECK(contains(refusal([&] { return argmax(empty(storage, {1 << 16, 1 << 15})); }), "does not fit int32"));
    CHECK(contains(refusal([&] { return boolean_mask(x, x); }), "is uint8, not bool"));
    CHECK(contains(refusal([&] { return boolean_mask(x, less(x, 2)).rows(0, 1); }), "decides the size"));
    CHECK(contains(refusal([&] { return x.reshape({unknown, unknown}); }), "only one extent"));
    CHECK(contains(refusal([&] { return x.item<std::uint8_t>(); }), "has not one element"));
    CHECK(contains(refusal([&] { return x.to_vector<float>(); }), "is uint8, not float32"));
    CHECK(contains(refusal([&] { return full(storage, {unknown}, 0); }), "is not known"));
    CHECK(contains(refusal([&] { return from_host(storage, Floats(5), {2, 3}); }), "(5,) and (2, 3)"));
    CHECK(contains(refusal([&] { return Array{storage.buffer<float>(5), {6}}; }), "(5,) and (6,)"));
    CHECK(contains(refusal([&] { return x + Array{}; }), "empty or moved from"));
    CHECK(contains(refusal([&] { return sum(Array{}); }), "empty or moved from"));
    CHECK(contains(refusal([&] { return x + full(other, {}, 1, DType::uint8); }), "another Storage"));
    CHECK_THROWS_AS(x.rows(1, 2), std::out_of_range);
    CHECK_THROWS_AS(Shape(2, -3), std::length_error);
    CHECK_THROWS_AS(Shape(1, 1, 1, 1, 1, 1, 1), std::length_error);
    CHECK_THROWS_AS(Shape(0, 1LL << 40, 1LL << 40), std::length_error);
    CHECK(test::fails_with<Unwritten>([&] { sum(empty(storage, {3})).wait(); }));

    const auto no_copy = [](void*, const void*, std::size_t) {};
    const Device added = storage.add_device({"card", host_memory(), no_copy, no_copy});
    CHECK(contains(refusal([&] { return copy(x, added); }), "no kernels"));
}

TEST_CASE("a kernel cannot give its result another shape, or make it twice", "[arrays]") {
    Engine engine;
    Storage storage{engine};
    const auto make = [](const Array& array) {
        const auto kernel = [](Context&, Result<float> out) { std::ranges::fill(out.allocate({2, 2}), 0); };
        push({"make", here()}, {}, kernel, result<float>(array));
        return message_of([&] { array.wait(); });
    };
    CHECK(contains(make(empty(storage, {3})), "(2, 2) to a result that was made as (3,)"));
    CHECK(contains(make(empty(storage, {unknown, 3})), "made as (?, 3)"));
    const Array late = empty(storage, {unknown, 2});
    CHECK(make(late).empty());
    CHECK(contains(make(late), "only once"));
}

TEST_CASE("integers wrap round, divide by zero to 0, and casts saturate", "[arrays]") {
    Engine engine;
    Storage storage{engine};
    const Array x = from_host(storage, Ints{INT32_MIN, -7, INT32_MAX}, {3});
    CHECK((x + 1).to_vector<std::int32_t>() == Ints{INT32_MIN + 1, -6, INT32_MIN});
    CHECK((x / -1).to_vector<std::int32_t>() == Ints{INT32_MIN, 7, -INT32_MAX});
    CHECK((x / 0).to_vector<std::int32_t>() == Ints{0, 0, 0});
    CHECK((x / 2).to_vector<std::int32_t>()[1] == -4);
    const Array y = from_host(storage, Floats{-INFINITY, NAN, -1.9F, 0x1p31F}, {4});
    CHECK(cast(y, DType::int32).to_vector<std::int32_t>() == Ints{INT32_MIN, 0, -1, INT32_MAX});
    CHECK(argmax(y).item<std::int32_t>() == 1);
    CHECK(std::isnan(min(y).item<float>()));
}

TEST_CASE("a sum is taken in the documented order", "[arrays]") {
    Engine engine;
    Storage storage{engine};
    const Array x = normal(storage, {1000}, {});
    const Floats values = x.to_vector<float>();
    Floats lanes(16);
    for (std::size_t index = 0; index < values.size(); ++index) {
        lanes[index % 16] += values[index];
    }
    CHECK(sum(x).item<float>() == std::accumulate(lanes.begin(), lanes.end(), 0.0F));
    // One accumulator would stop at 2^24.
    CHECK(sum(full(storage, {1 << 20}, 33)).item<float>() == 33 << 20);
}

}  // namespace
}  // namespace rwflow::ops
