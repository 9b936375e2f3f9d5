// What the layers' operators do with their arguments before a kernel sees them.
#pragma once

#include <initializer_list>
#include <rwflow/ops/kernel.hpp>
#include <rwflow/ops/layers.hpp>

#include "ops/product.hpp"

namespace rwflow::ops {

constexpr bool transposes_a(Transpose transpose) { return transpose == Transpose::a || transpose == Transpose::both; }
constexpr bool transposes_b(Transpose transpose) { return transpose == Transpose::b || transpose == Transpose::both; }

/// @throws std::invalid_argument  unless they are all `float32` or all `float64`.
void expect_real(const Call& call, std::initializer_list<const Array*> arrays);

/// Calls `push(T{})` with the type of an array that has passed `expect_real`.
template <class Push>
void with_real_type(const Array& array, Push&& push) {
    if (array.dtype() == DType::float32) {
        push(float{});
    } else {
        push(double{});
    }
}

// Shapes are checked twice by the same code: at the call, and in the operation, where none is `unknown`.

void expect_same_shape(const Call& call, const Shape& a, const Shape& b, std::string_view rule);

/// The shape of the product.
Shape product_shape(const Call& call, const Shape& a, const Shape& b, Transpose transpose);

/// Of factors that have passed `product_shape`.
template <class T>
Product<T> product_of(const ArrayView<const T>& a, const ArrayView<const T>& b, Transpose transpose,
                      const ArrayView<T>& c) {
    return {.rows = c.shape()[0],
            .columns = c.shape()[1],
            .depth = a.shape()[transposes_a(transpose) ? 0 : 1],
            .a = {a.data(), a.shape()[1], transposes_a(transpose)},
            .b = {b.data(), b.shape()[1], transposes_b(transpose)},
            .c = c.data(),
            .c_stride = c.shape()[1]};
}

}  // namespace rwflow::ops
