#include "tools/commands/train/data_parallel.hpp"

#include <rwflow/ops/operators.hpp>

#include "engine/base/scope_exit.hpp"

namespace rwflow::train {

std::vector<std::uint64_t> on_all_ranks(Engine& engine, Storage& storage, Device device, Perceptron& network,
                                        const std::function<void()>& train) {
    std::vector<std::uint64_t> digests;
    if (ranks::Ranks::current == nullptr) {
        train();
        return digests;
    }
    ranks::Ranks::current->as_team(engine, storage, device, [&](ranks::Team& team) {
        const detail::ScopeExit leave{[&] { network.join(nullptr); }};
        network.join(ranks::Ranks::current->size() > 1 ? &team : nullptr);
        train();
        digests = team.gather(network.digest());
    });
    return digests;
}

ops::Array Perceptron::learn_in_team(const ops::Array& samples, const ops::Array& labels, const ops::Sgd& sgd) const {
    using ops::Activation, ops::Array, ops::Dense;
    const auto rank = static_cast<std::size_t>(ranks::Ranks::current->rank());
    const auto size = static_cast<std::size_t>(ranks::Ranks::current->size());
    const std::size_t total = samples.shape()[0];
    const Array rows = samples.reshape({total, ops::unknown});
    const std::size_t first = rank * total / size;
    const std::size_t count = (rank + 1) * total / size - first;
    Storage storage = rows.storage();
    const auto zeros = [&](const ops::Shape& shape) { return full(storage, shape, 0, rows.dtype(), rows.device()); };
    const auto add_up = [&](Dense gradient) {
        team_->add_up(gradient.weights.buffer<float>());
        team_->add_up(gradient.bias.buffer<float>());
        return gradient;
    };

    Array losses = zeros({total});
    Dense output_gradient;
    Dense hidden_gradient;
    if (count == 0) {
        output_gradient = add_up({zeros(output_.parameters.weights.shape()), zeros(output_.parameters.bias.shape())});
        hidden_gradient = add_up({zeros(hidden_.parameters.weights.shape()), zeros(hidden_.parameters.bias.shape())});
    } else {
        const Array x = rows.rows(first, count);
        const Array h = features(x);
        const ops::Loss loss = softmax_cross_entropy(dense(h, output_.parameters), labels.rows(first, count));
        losses.rows(first, count) += loss.values;
        loss.gradient *= static_cast<double>(count) / static_cast<double>(total);  // Of the mean over the whole batch.
        output_gradient = add_up(dense_gradient(h, loss.gradient));  // It travels while the backward pass goes on.
        hidden_gradient =
            add_up(dense_gradient(x, dense_input_gradient(h, output_.parameters, loss.gradient, Activation::relu)));
    }
    team_->add_up(losses.buffer<float>());
    for (const auto& [layer, gradient] : {std::pair{&output_, &output_gradient}, {&hidden_, &hidden_gradient}}) {
        sgd_step(layer->parameters.weights, layer->velocity.weights, gradient->weights, sgd);
        sgd_step(layer->parameters.bias, layer->velocity.bias, gradient->bias, sgd);
    }
    return losses;
}

}  // namespace rwflow::train
