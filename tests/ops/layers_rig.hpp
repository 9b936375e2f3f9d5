// What the tests of the layers share. They run on the device that RWFLOW_TEST_DEVICE names, or else on the CPU.
#pragma once

#include <cmath>
#include <cstdlib>
#include <random>
#include <rwflow/ops.hpp>

#include "tests/support/executors.hpp"

namespace rwflow::test {

using ops::Array;
using ops::DType;
using ops::Shape;

inline std::vector<double> values_of(const Array& array) {
    if (array.dtype() == DType::float64) {
        return array.to_vector<double>();
    }
    const std::vector<float> values = array.to_vector<float>();
    return {values.begin(), values.end()};
}

/// Infinite if the sizes differ, or for a NaN.
inline double distance(const std::vector<double>& a, const std::vector<double>& b) {
    double largest = a.size() == b.size() ? 0 : HUGE_VAL;
    for (std::size_t at = 0; at < std::min(a.size(), b.size()); ++at) {
        largest = std::isnan(a[at] - b[at]) ? HUGE_VAL : std::max(largest, std::abs(a[at] - b[at]));
    }
    return largest;
}

struct Rig {
    /// Without the pool, AddressSanitizer sees where each array ends.
    explicit Rig(const Options& options = {.workers = 2}, bool pooled = false)
        : engine{options}, storage{engine, {.pooled = pooled}} {}

    Array make(const std::vector<double>& values, const Shape& shape, DType dtype = DType::float64) {
        return dtype == DType::float64
                   ? ops::from_host(storage, values, shape, device)
                   : ops::from_host(storage, std::vector<float>(values.begin(), values.end()), shape, device);
    }
    /// In [-1, 1).
    Array random(const Shape& shape, DType dtype = DType::float64) {
        return ops::uniform(storage, shape, {.seed = 1, .stream = ++streams}, -1, 1, dtype, device);
    }
    Array labels(const std::vector<std::int32_t>& values) {
        return ops::from_host(storage, values, {values.size()}, device);
    }
    ops::Dense zeros_like(const ops::Dense& layer) {
        return {ops::full(storage, layer.weights.shape(), 0, layer.weights.dtype(), device),
                ops::full(storage, layer.bias.shape(), 0, layer.bias.dtype(), device)};
    }
    /// The same elements, in an array whose first extent is known only later.
    Array late(const Array& array) {
        return boolean_mask(array, ops::full(storage, {array.shape()[0]}, 1, DType::boolean, device));
    }

    Engine engine;
    Storage storage;
    Device device =
        std::getenv("RWFLOW_TEST_DEVICE") != nullptr ? engine.device(std::getenv("RWFLOW_TEST_DEVICE")) : Device{};
    std::uint64_t streams = 0;
};

template <class Call>
std::string refusal(Call&& call) {
    return message_of<std::invalid_argument>([&] { static_cast<void>(call()); });
}

}  // namespace rwflow::test
