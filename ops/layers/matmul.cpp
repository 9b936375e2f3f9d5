#include <rwflow/ops/layers.hpp>
#include <rwflow/ops/operators.hpp>

#include "ops/layers/arguments.hpp"
#include "ops/layers/kernels.hpp"

namespace rwflow::ops {
namespace {

constexpr std::string_view target_rule = "the target must have the shape of the product";

Array new_product(const Call& call, const Array& a, const Array& b, Transpose transpose) {
    expect_real(call, {&a, &b});
    Array c = empty_beside(a, product_shape(call, a.shape(), b.shape(), transpose), a.dtype(), call.name, call.caller);
    with_real_type(a, [&]<class T>(T) {
        const auto kernel = [=](Context& context, ArrayView<const T> left, ArrayView<const T> right, Result<T> out) {
            const auto made = out.allocate(product_shape(call, left.shape(), right.shape(), transpose));
            LayerKernels<T>::multiply(context, product_of(left, right, transpose, made), {});
        };
        push(call, a.device(), kernel, input<T>(a), input<T>(b), result<T>(c));
    });
    return c;
}

}  // namespace

Array matmul(const Array& a, const Array& b, Transpose transpose, Caller caller) {
    return new_product({"matmul", caller}, a, b, transpose);
}

void matmul_into(const Array& target, const Array& a, const Array& b, Transpose transpose, Caller caller) {
    const Call call{"matmul_into", caller};
    expect_real(call, {&target, &a, &b});
    expect_same_shape(call, target.shape(), product_shape(call, a.shape(), b.shape(), transpose), target_rule);
    const auto apart = [&](const Array& factor) {
        return factor.overlaps(target) ? copy(factor, target.device(), caller) : factor;
    };
    const Array first = apart(a);
    const Array second = apart(b);
    with_real_type(a, [&]<class T>(T) {
        const auto kernel = [=](Context& context, ArrayView<T> out, ArrayView<const T> left, ArrayView<const T> right) {
            expect_same_shape(call, out.shape(), product_shape(call, left.shape(), right.shape(), transpose),
                              target_rule);
            LayerKernels<T>::multiply(context, product_of(left, right, transpose, out), {});
        };
        push(call, target.device(), kernel, output<T>(target), input<T>(first), input<T>(second));
    });
}

Dense dense_gradient(const Array& x, const Array& gradient, Caller caller) {
    return {new_product({"dense_gradient", caller}, x, gradient, Transpose::a),
            sum(gradient.on(x.device(), caller), 0, caller)};
}

}  // namespace rwflow::ops
