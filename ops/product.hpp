// A matrix product on plain pointers, as the kernels of every device take it.
#pragma once

#include <climits>
#include <cstddef>
#include <stdexcept>
#include <string>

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

/// A size or a stride, as OpenBLAS and cuBLAS take it.
inline int blas_integer(std::size_t size) {
    if (size > INT_MAX) {
        throw std::length_error{"cannot multiply: a matrix has a side of " + std::to_string(size) +
                                ", and the BLAS takes at most " + std::to_string(INT_MAX) + ". Multiply it in parts."};
    }
    return static_cast<int>(size);
}

/// What happens to each sum of a product on its way into `c`, in this order. Each part may be left out.
template <class T>
struct Epilogue {
    /// One for each column, to add.
    const T* bias = nullptr;
    bool relu = false;
    /// Laid out as `c`: where it is not positive, the result is 0.
    const T* gate = nullptr;
    /// Laid out as `c`. With it the result is not stored, but is the gradient of a step of SGD on `c`.
    T* velocity = nullptr;
    T learning_rate = 0;
    T momentum = 0;

    [[nodiscard]] bool empty() const noexcept {
        return bias == nullptr && !relu && gate == nullptr && velocity == nullptr;
    }
};

/// A velocity or a probability below this becomes 0. Left to decay they would turn subnormal, and each use of a
/// subnormal number costs an x86 core more than a hundred cycles.
template <class T>
inline constexpr T negligible = sizeof(T) == sizeof(float) ? T(1e-25) : T(1e-250);

}  // namespace rwflow::ops
