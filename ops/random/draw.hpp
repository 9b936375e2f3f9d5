// The work of a random operator, and the numbers at each position.
#pragma once

#include <cmath>
#include <numbers>
#include <rwflow/ops/shape.hpp>

#include "ops/random/philox.hpp"

namespace rwflow::detail::arrays {

/// out[i] = offset + scale * (a standard uniform or normal number).
struct Draw {
    bool normal = false;
    ops::DType dtype = ops::DType::float32;
    std::uint64_t seed = 0;
    std::uint64_t stream = 0;
    double offset = 0;
    double scale = 1;
    double largest = 1;  // Of uniform numbers, which rounding could take to the end of their range.
    void* out = nullptr;
    std::size_t count = 0;

    /// Each gives 16 bytes.
    [[nodiscard]] RWFLOW_HOST_DEVICE std::size_t positions() const {
        return (count * ops::element_bytes(dtype) + 15) / 16;
    }
};

template <class T>
using Drawn = std::array<T, 16 / sizeof(T)>;

template <class T, bool Normal>
RWFLOW_HOST_DEVICE inline Drawn<T> draw_at(const Draw& draw, std::uint64_t position) {
    const RandomWords words = philox(draw.seed, draw.stream, position);
    Drawn<T> values;
    if constexpr (std::is_same_v<T, float>) {
        values = {unit_float(words[0]), unit_float(words[1]), unit_float(words[2]), unit_float(words[3])};
    } else {
        values = {unit_double(words[0], words[1]), unit_double(words[2], words[3])};
    }
    if constexpr (Normal) {  // Box and Muller's transform.
        for (std::size_t pair = 0; pair < values.size(); pair += 2) {
            const T radius = std::sqrt(-2 * std::log(1 - values[pair]));
            const T angle = static_cast<T>(2 * std::numbers::pi) * values[pair + 1];
            values[pair] = radius * std::cos(angle);
            values[pair + 1] = radius * std::sin(angle);
        }
    }
    for (T& value : values) {
        value = static_cast<T>(draw.offset) + static_cast<T>(draw.scale) * value;
        value = Normal || value < static_cast<T>(draw.largest) ? value : static_cast<T>(draw.largest);
    }
    return values;
}

/// Stores the numbers of one position, as far as the array goes.
template <class T, bool Normal>
RWFLOW_HOST_DEVICE inline void store_drawn(const Draw& draw, std::size_t position) {
    const Drawn<T> values = draw_at<T, Normal>(draw, position);
    for (std::size_t index = 0; index < values.size() && position * values.size() + index < draw.count; ++index) {
        static_cast<T*>(draw.out)[position * values.size() + index] = values[index];
    }
}

/// Calls `visit(T{}, std::bool_constant<Normal>{})`.
template <class Visit>
RWFLOW_HOST_DEVICE void with_distribution(const Draw& draw, Visit&& visit) {
    const auto with = [&](auto type) { draw.normal ? visit(type, std::true_type{}) : visit(type, std::false_type{}); };
    draw.dtype == ops::DType::float32 ? with(float{}) : with(double{});
}

}  // namespace rwflow::detail::arrays
