#include "ops/layers/arguments.hpp"

namespace rwflow::ops {

void expect_real(const Call& call, std::initializer_list<const Array*> arrays) {
    const auto describe = [](const Array& array) {
        return std::string{to_string(array.dtype())} + " " + to_string(array.shape());
    };
    const Array& first = **arrays.begin();
    for (const Array* array : arrays) {
        detail::Arrays::check(*array, call);
        if (array->dtype() != first.dtype()) {
            call.refuse("the types of " + describe(first) + " and " + describe(*array) + " do not match. Cast one.");
        }
    }
    if (first.dtype() != DType::float32 && first.dtype() != DType::float64) {
        call.refuse("an array is " + describe(first) + ". Cast it to float32 or float64.");
    }
}

void expect_same_shape(const Call& call, const Shape& a, const Shape& b, std::string_view rule) {
    if (!may_match(a, b)) {
        call.refuse(a, b, rule);
    }
}

Shape product_shape(const Call& call, const Shape& a, const Shape& b, Transpose transpose) {
    if (a.rank() != 2 || b.rank() != 2) {
        call.refuse(a, b, "each must have two axes");
    }
    const std::size_t a_inner = transposes_a(transpose) ? 0 : 1;
    const std::size_t b_inner = transposes_b(transpose) ? 1 : 0;
    if (!may_match(a[a_inner], b[b_inner])) {
        const auto word = [](std::size_t axis) { return std::string{axis == 0 ? "rows" : "columns"}; };
        call.refuse(a, b, "the first must have as many " + word(a_inner) + " as the second has " + word(b_inner));
    }
    return {a[1 - a_inner], b[1 - b_inner]};
}

}  // namespace rwflow::ops
