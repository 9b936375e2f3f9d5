// Operators on arrays. Each pushes its work, and returns at once (docs/reference/arrays.md).
//
//     rwflow::ops::Array centred = x - mean(x, 0);
//     rwflow::ops::Array kept = boolean_mask(centred, greater(max(centred, 1), 0));
//
// An operator runs on the device of its first array. Its arrays must have one type, and a number takes that type.
// A mismatch throws `std::invalid_argument`, or fails the operation with it if the shapes are known only then.
#pragma once

#include <rwflow/ops/array.hpp>

namespace rwflow::ops {

/// An array or a number, as an argument. It borrows the array, and notes the line of the call.
class Operand {
public:
    Operand(const Array& array, Caller caller = here()) noexcept : array_{&array}, caller_{caller} {}
    Operand(double number, Caller caller = here()) noexcept : number_{number}, caller_{caller} {}

private:
    friend struct detail::Operands;
    const Array* array_ = nullptr;
    double number_ = 0;
    Caller caller_;
};

[[nodiscard]] RWFLOW_API Array full(Storage& storage, const Shape& shape, double value, DType dtype = DType::float32,
                                    Device device = {}, Caller caller = here());
RWFLOW_API void fill(const Array& target, double value, Caller caller = here());
/// Sets `target` to `source`, broadcast to its shape.
RWFLOW_API void assign(const Array& target, const Array& source, Caller caller = here());
[[nodiscard]] RWFLOW_API Array copy(const Array& source, Caller caller = here());
[[nodiscard]] RWFLOW_API Array copy(const Array& source, Device device, Caller caller = here());
/// Always a new array. To an integer type, it rounds towards zero and saturates, and NaN becomes 0.
[[nodiscard]] RWFLOW_API Array cast(const Array& source, DType dtype, Caller caller = here());

/// These broadcast as NumPy does. Integers wrap round; their division rounds down, and by zero gives 0.
[[nodiscard]] RWFLOW_API Array operator+(Operand a, Operand b);
[[nodiscard]] RWFLOW_API Array operator-(Operand a, Operand b);
[[nodiscard]] RWFLOW_API Array operator*(Operand a, Operand b);
[[nodiscard]] RWFLOW_API Array operator/(Operand a, Operand b);
/// NaN if either is. For `bool`, these are "or" and "and".
[[nodiscard]] RWFLOW_API Array maximum(Operand a, Operand b);
[[nodiscard]] RWFLOW_API Array minimum(Operand a, Operand b);

/// In place, with the result that a copy of `b` would give, however the two overlap.
RWFLOW_API void operator+=(const Array& target, Operand b);
RWFLOW_API void operator-=(const Array& target, Operand b);
RWFLOW_API void operator*=(const Array& target, Operand b);
RWFLOW_API void operator/=(const Array& target, Operand b);

/// Arrays of `bool`.
[[nodiscard]] RWFLOW_API Array equal(Operand a, Operand b);
[[nodiscard]] RWFLOW_API Array not_equal(Operand a, Operand b);
[[nodiscard]] RWFLOW_API Array less(Operand a, Operand b);
[[nodiscard]] RWFLOW_API Array less_equal(Operand a, Operand b);
[[nodiscard]] RWFLOW_API Array greater(Operand a, Operand b);
[[nodiscard]] RWFLOW_API Array greater_equal(Operand a, Operand b);

/// These reduce all elements to an array with no axes, or remove one axis; -1 is the last.
/// The sum of integers or `bool` is `int32`, and wraps round. Their mean is `float64`.
[[nodiscard]] RWFLOW_API Array sum(const Array& x, std::optional<int> axis = {}, Caller caller = here());
[[nodiscard]] RWFLOW_API Array mean(const Array& x, std::optional<int> axis = {}, Caller caller = here());
/// NaN if an element is. They refuse to reduce no elements.
[[nodiscard]] RWFLOW_API Array max(const Array& x, std::optional<int> axis = {}, Caller caller = here());
[[nodiscard]] RWFLOW_API Array min(const Array& x, std::optional<int> axis = {}, Caller caller = here());
/// The `int32` index of the first NaN, or else of the first largest element.
[[nodiscard]] RWFLOW_API Array argmax(const Array& x, std::optional<int> axis = {}, Caller caller = here());

/// NumPy's `x[mask]`, for a `bool` mask with the shape of the first axes of `x`. The first extent is `unknown`.
[[nodiscard]] RWFLOW_API Array boolean_mask(const Array& x, const Array& mask, Caller caller = here());

}  // namespace rwflow::ops
