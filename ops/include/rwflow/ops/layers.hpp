// The matrix product, and the parts of a perceptron (docs/reference/training.md). One step of a softmax classifier:
//
//     rwflow::ops::Loss loss = softmax_cross_entropy(dense(images, layer), labels);
//     dense_sgd_step(layer, velocity, images, loss.gradient, {.learning_rate = 0.05, .momentum = 0.9});
//
// Each call pushes its work to the device of its first array, and returns at once. Its arrays must be all `float32`
// or all `float64`, labels aside. A mismatch throws `std::invalid_argument`, or fails the operation with it if the
// shapes are known only then.
#pragma once

#include <functional>
#include <rwflow/ops/array.hpp>
#include <rwflow/ops/random.hpp>

namespace rwflow::ops {

/// Which factors of a product are transposed first.
enum class Transpose : std::uint8_t { none, a, b, both };

/// The product of two arrays with two axes each.
[[nodiscard]] RWFLOW_API Array matmul(const Array& a, const Array& b, Transpose transpose = Transpose::none,
                                      Caller caller = here());
/// The same into `target`, which may overlap either.
RWFLOW_API void matmul_into(const Array& target, const Array& a, const Array& b, Transpose transpose = Transpose::none,
                            Caller caller = here());

/// NaN stays NaN.
[[nodiscard]] RWFLOW_API Array relu(const Array& x, Caller caller = here());
RWFLOW_API void relu_in_place(const Array& x, Caller caller = here());
/// `gradient` where `y` is positive, and 0 elsewhere. `y` may be the input or the output of the ReLU.
[[nodiscard]] RWFLOW_API Array relu_gradient(const Array& y, const Array& gradient, Caller caller = here());

/// Weights of shape (inputs, outputs), uniform within sqrt(6 / (inputs + outputs)) of 0.
[[nodiscard]] RWFLOW_API Array xavier(Storage& storage, const Shape& shape, RandomKey key, DType dtype = DType::float32,
                                      Device device = {}, Caller caller = here());

/// The parameters of a dense layer, or their gradients, or their velocities.
struct Dense {
    Array weights;  ///< (inputs, outputs)
    Array bias;     ///< (outputs,)
};

enum class Activation : std::uint8_t { none, relu };

/// `x * weights + bias` for `x` of shape (samples, inputs), and then the activation.
[[nodiscard]] RWFLOW_API Array dense(const Array& x, const Dense& layer, Activation activation = Activation::none,
                                     Caller caller = here());
/// The gradient of the parameters. Here and below, `gradient` is that of the layer's output before its activation.
[[nodiscard]] RWFLOW_API Dense dense_gradient(const Array& x, const Array& gradient, Caller caller = here());
/// The gradient of `x`. If `x` came out of an activation, name that to get the gradient of what went in.
[[nodiscard]] RWFLOW_API Array dense_input_gradient(const Array& x, const Dense& layer, const Array& gradient,
                                                    Activation activation_of_x = Activation::none,
                                                    Caller caller = here());

struct Loss {
    Array values;    ///< One for each sample.
    Array gradient;  ///< Of the mean of `values`, with the shape of the first argument.
};

/// For scores of shape (samples, classes), and `int32` labels of shape (samples,).
/// A label outside the classes fails the operation. On a GPU it makes that sample's value and gradient NaN.
[[nodiscard]] RWFLOW_API Loss softmax_cross_entropy(const Array& scores, const Array& labels, Caller caller = here());
/// Half the squared distance between the rows of two arrays of shape (samples, outputs).
[[nodiscard]] RWFLOW_API Loss euclidean_loss(const Array& prediction, const Array& target, Caller caller = here());

/// Fields are only ever appended.
struct Sgd {
    double learning_rate = 0.01;
    double momentum = 0;
    /// If set, the learning rate is multiplied by `schedule(Context::launch())`, so that it can change in a `Replay`.
    /// Each operator copies the function. Workers call the copies, several at once.
    const std::function<double(std::uint64_t launch)>* schedule = nullptr;
};

/// `velocity = momentum * velocity + gradient`, and then `parameter -= learning_rate * velocity`.
/// The velocity usually starts at 0. One that overlaps the parameter is refused.
RWFLOW_API void sgd_step(const Array& parameter, const Array& velocity, const Array& gradient, const Sgd& sgd,
                         Caller caller = here());
/// `dense_gradient`, and an `sgd_step` on the weights and on the bias. On the CPU the gradient of the weights is
/// never stored, which is faster and gives the same bits.
RWFLOW_API void dense_sgd_step(const Dense& layer, const Dense& velocity, const Array& x, const Array& gradient,
                               const Sgd& sgd, Caller caller = here());

}  // namespace rwflow::ops
