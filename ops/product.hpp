// A matrix product on plain pointers, as the kernels of every device take it.
#pragma once

#include <cstddef>

namespace rwflow::ops {

/// A row-major matrix whose rows start `stride` elements apart, or its transpose.
template <class T>
struct Factor {
    const T* data = nullptr;
    std::size_t stride = 0;
    bool transposed = false;

    /// What is left from this row and column on, both counted after the transposition.
    [[nodiscard]] Factor from(std::size_t row, std::size_t column) const noexcept {
        return {data + (transposed ? column * stride + row : row * stride + column), stride, transposed};
    }
};

/// c (rows x columns) = a (rows x depth) times b (depth x columns). `c` overlaps neither.
template <class T>
struct Product {
    std::size_t rows = 0;
    std::size_t columns = 0;
    std::size_t depth = 0;
    Factor<T> a{};
    Factor<T> b{};
    T* c = nullptr;
    std::size_t c_stride = 0;
};

}  // namespace rwflow::ops
