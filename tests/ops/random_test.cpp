// Philox and the random arrays. test_arrays.py checks each element against a second implementation.
#include <cmath>
#include <rwflow/ops.hpp>

#include "ops/random/philox.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

TEST_CASE("Philox gives the known answers of Random123", "[arrays]") {
    using detail::philox;
    using detail::RandomWords;
    CHECK(philox(0, 0, 0) == RandomWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
    CHECK(philox(UINT64_MAX, UINT64_MAX, UINT64_MAX) == RandomWords{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
    CHECK(philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88) ==
          RandomWords{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("random arrays have their distribution, and streams are unrelated", "[arrays]") {
    Engine engine;
    Storage storage{engine};
    const DType dtype = GENERATE(DType::float32, DType::float64);
    const auto average = [](const Array& x) { return mean(cast(x, DType::float64)).item<double>(); };
    // Each margin is five standard errors.
    const Array z = normal(storage, {250000}, {.seed = 3}, 0, 1, dtype);
    CHECK(average(z) == Approx(0).margin(0.01));
    CHECK(average(z * z) == Approx(1).margin(0.015));
    CHECK(average(greater(z, 1.96)) == Approx(0.025).margin(0.0016));
    CHECK(average(z * normal(storage, {250000}, {.seed = 3, .stream = 1}, 0, 1, dtype)) == Approx(0).margin(0.01));
    CHECK(average(less(uniform(storage, {250000}, {}, 2, 6, dtype), 3)) == Approx(0.25).margin(0.0044));
}

TEST_CASE("a uniform number never reaches the end of its range", "[arrays]") {
    Engine engine;
    Storage storage{engine};
    CHECK(max(uniform(storage, {1000}, {}, 1, std::nextafter(1.0F, 2.0F))).item<float>() == 1);
    CHECK_THROWS_AS(uniform(storage, {1}, {}, 1, 1 + 1e-12), std::invalid_argument);
    CHECK_THROWS_AS(uniform(storage, {1}, {}, -3e38, 3e38), std::invalid_argument);
    CHECK_THROWS_AS(uniform(storage, {1}, {}, 0, 9, DType::int32), std::invalid_argument);
    CHECK_THROWS_AS(normal(storage, {1}, {}, 0, -1), std::invalid_argument);
    CHECK_THROWS_AS(normal(storage, {1}, {}, NAN), std::invalid_argument);
}

}  // namespace
}  // namespace rwflow::ops
