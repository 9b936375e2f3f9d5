// The work of an element-wise operator, as its kernels get it.
#pragma once

#include <array>

#include "ops/array/elements.hpp"

namespace rwflow::detail::arrays {

/// Those from `equal` on give `bool`.
enum class Function : std::uint8_t {
    convert,
    add,
    subtract,
    multiply,
    divide,
    maximum,
    minimum,
    equal,
    not_equal,
    less,
    less_equal,
};

struct MapInput {
    const void* elements = nullptr;  // The first one. Null for a number, which the type holds.
    double number = 0;
    ops::Strides strides{};  // 0 where it is broadcast.
};

/// out[i] = function(a[i], b[i]). An input is either `out` itself or shares no element with it.
struct Map {
    Function function = Function::convert;
    DType from = DType::float32;
    DType to = DType::float32;
    MapInput a{};
    MapInput b{};
    void* out = nullptr;
    std::size_t count = 0;
    /// The axes are in the order of `out_strides`, which rise. Axes that all three run through alike are one.
    std::size_t rank = 1;
    std::array<std::size_t, ops::Shape::max_rank> extents{};
    ops::Strides out_strides{1};
};

inline Map filling(void* out, std::size_t count, DType dtype, double number) {
    return {.from = dtype, .to = dtype, .a = {.number = number}, .out = out, .count = count, .extents = {count}};
}

/// Calls `visit(F{})` with the struct of elements.hpp that computes the map.
template <class Visit>
RWFLOW_HOST_DEVICE auto with_function(const Map& map, Visit&& visit) {
    switch (map.function) {
        case Function::add:
            return visit(Add{});
        case Function::subtract:
            return visit(Subtract{});
        case Function::multiply:
            return visit(Multiply{});
        case Function::divide:
            return visit(Divide{});
        case Function::maximum:
            return visit(Maximum{});
        case Function::minimum:
            return visit(Minimum{});
        case Function::equal:
            return visit(Equal{});
        case Function::not_equal:
            return visit(NotEqual{});
        case Function::less:
            return visit(Less{});
        case Function::less_equal:
            return visit(LessEqual{});
        default:
            return map.to == DType::boolean
                       ? visit(Convert<bool>{})
                       : with_type(map.to, [&](auto to) { return visit(Convert<decltype(to)>{}); });
    }
}

}  // namespace rwflow::detail::arrays
