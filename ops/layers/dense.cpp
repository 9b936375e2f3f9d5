#include <cmath>
#include <rwflow/ops/layers.hpp>

#include "ops/layers/arguments.hpp"
#include "ops/layers/kernels.hpp"

namespace rwflow::ops {
namespace {

Shape output_shape(const Call& call, const Shape& x, const Shape& weights, const Shape& bias) {
    const Shape shape = product_shape(call, x, weights, Transpose::none);
    if (bias.rank() != 1 || !may_match(bias[0], shape[1])) {
        call.refuse(weights, bias, "the bias must have one element for each column of the weights");
    }
    return shape;
}

Shape input_shape(const Call& call, const Shape& x, const Shape& weights, const Shape& gradient) {
    expect_same_shape(call, product_shape(call, x, weights, Transpose::none), gradient,
                      "the gradient must have the shape of the layer's output");
    return x;
}

}  // namespace

Array xavier(Storage& storage, const Shape& shape, RandomKey key, DType dtype, Device device, Caller caller) {
    if (shape.rank() != 2 || !shape.known()) {
        Call{"xavier", caller}.refuse("the shape " + to_string(shape) + " is not (inputs, outputs)");
    }
    const double bound = shape.size() == 0 ? 1 : std::sqrt(6 / static_cast<double>(shape[0] + shape[1]));
    return uniform(storage, shape, key, -bound, bound, dtype, device, caller);
}

Array dense(const Array& x, const Dense& layer, Activation activation, Caller caller) {
    const Call call{"dense", caller};
    expect_real(call, {&x, &layer.weights, &layer.bias});
    const Shape shape = output_shape(call, x.shape(), layer.weights.shape(), layer.bias.shape());
    Array y = empty_beside(x, shape, x.dtype(), call.name, caller);
    with_real_type(x, [&]<class T>(T) {
        using In = ArrayView<const T>;
        const auto kernel = [=](Context& context, In in, In weights, In bias, Result<T> out) {
            const auto made = out.allocate(output_shape(call, in.shape(), weights.shape(), bias.shape()));
            LayerKernels<T>::multiply(context, product_of(in, weights, Transpose::none, made),
                                      {.bias = bias.data(), .relu = activation == Activation::relu});
        };
        push(call, x.device(), kernel, input<T>(x), input<T>(layer.weights), input<T>(layer.bias), result<T>(y));
    });
    return y;
}

Array dense_input_gradient(const Array& x, const Dense& layer, const Array& gradient, Activation activation_of_x,
                           Caller caller) {
    const Call call{"dense_input_gradient", caller};
    expect_real(call, {&x, &layer.weights, &gradient});
    const Shape shape = input_shape(call, x.shape(), layer.weights.shape(), gradient.shape());
    Array dx = empty_beside(x, shape, x.dtype(), call.name, caller);
    with_real_type(x, [&]<class T>(T) {
        using In = ArrayView<const T>;
        const auto kernel = [=](Context& context, In in, In weights, In dy, Result<T> out) {
            const auto made = out.allocate(input_shape(call, in.shape(), weights.shape(), dy.shape()));
            LayerKernels<T>::multiply(context, product_of(dy, weights, Transpose::b, made),
                                      {.gate = activation_of_x == Activation::relu ? in.data() : nullptr});
        };
        push(call, x.device(), kernel, input<T>(x), input<T>(layer.weights), input<T>(gradient), result<T>(dx));
    });
    return dx;
}

}  // namespace rwflow::ops
