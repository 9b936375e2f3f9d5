// Random arrays. An element is a function of the key and its position alone, so there is no generator to wait for.
//
//     rwflow::ops::Array noise = rwflow::ops::normal(storage, {128, 10}, {.seed = 7, .stream = step});
#pragma once

#include <rwflow/ops/array.hpp>

namespace rwflow::ops {

/// Equal keys give equal numbers. Give each array of a run its own stream.
/// In a `Replay`, each launch after the first draws new numbers, which the key and `Context::launch` decide.
struct RandomKey {
    std::uint64_t seed = 0;
    std::uint64_t stream = 0;
};

/// In [low, high). The type is `float32` or `float64`.
/// @throws std::invalid_argument  unless `low` is below `high` in that type, and their difference is finite.
[[nodiscard]] RWFLOW_API Array uniform(Storage& storage, const Shape& shape, RandomKey key, double low = 0,
                                       double high = 1, DType dtype = DType::float32, Device device = {},
                                       Caller caller = here());
/// @throws std::invalid_argument  unless both parameters are finite, and `deviation` is not negative.
[[nodiscard]] RWFLOW_API Array normal(Storage& storage, const Shape& shape, RandomKey key, double mean = 0,
                                      double deviation = 1, DType dtype = DType::float32, Device device = {},
                                      Caller caller = here());

}  // namespace rwflow::ops
