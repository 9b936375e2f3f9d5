#include "tools/commands/train/perceptron.hpp"

#include <bit>
#include <rwflow/ops/operators.hpp>

#include "tools/commands/run/checksum.hpp"

namespace rwflow::train {
namespace {

using ops::Activation;
using ops::Array;

Array as_rows(const Array& samples) { return samples.reshape({samples.shape()[0], ops::unknown}); }

}  // namespace

Perceptron::Perceptron(Storage& storage, const Sizes& sizes, std::uint64_t seed, Device device)
    : hidden_{make_layer(storage, sizes.inputs, sizes.hidden, {.seed = seed, .stream = 0}, device)},
      output_{make_layer(storage, sizes.hidden, sizes.classes, {.seed = seed, .stream = 1}, device)} {}

Perceptron::Layer Perceptron::make_layer(Storage& storage, std::size_t inputs, std::size_t outputs, ops::RandomKey key,
                                         Device device) {
    const auto zeros = [&](const ops::Shape& shape) { return full(storage, shape, 0, ops::DType::float32, device); };
    return {.parameters = {xavier(storage, {inputs, outputs}, key, ops::DType::float32, device), zeros({outputs})},
            .velocity = {zeros({inputs, outputs}), zeros({outputs})}};
}

Array Perceptron::features(const Array& samples) const {
    return dense(as_rows(samples), hidden_.parameters, Activation::relu);
}

Array Perceptron::learn(const Array& samples, const Array& h, const Array& labels, const ops::Sgd& sgd) const {
    const ops::Loss loss = softmax_cross_entropy(dense(h, output_.parameters), labels);
    const Array dh = dense_input_gradient(h, output_.parameters, loss.gradient, Activation::relu);
    dense_sgd_step(hidden_.parameters, hidden_.velocity, as_rows(samples), dh, sgd);
    dense_sgd_step(output_.parameters, output_.velocity, h, loss.gradient, sgd);
    return loss.values;
}

Array Perceptron::classify(const Array& samples) const {
    return argmax(dense(features(samples), output_.parameters), 1);
}

std::array<Array, 4> Perceptron::parameters() const {
    return {hidden_.parameters.weights, hidden_.parameters.bias, output_.parameters.weights, output_.parameters.bias};
}

void Perceptron::wait() const {
    for (const Array& array : parameters()) {
        array.wait();
    }
}

std::uint64_t Perceptron::digest() const {
    std::uint64_t checksum = 0;
    for (const Array& array : parameters()) {
        for (const float value : array.to_vector<float>()) {
            checksum = workloads::fold(checksum, std::bit_cast<std::uint32_t>(value));
        }
    }
    return checksum;
}

}  // namespace rwflow::train
