// A classifier with one hidden layer: how the layers of rwflow/ops/layers.hpp fit together.
#pragma once

#include <array>
#include <rwflow/ops/layers.hpp>

namespace rwflow::ranks {
class Team;
}

namespace rwflow::train {

struct Sizes {
    std::size_t inputs = 0;
    std::size_t hidden = 0;
    std::size_t classes = 0;
};

/// Samples may have any shape of `Sizes::inputs` elements. Only `wait` and `digest` wait.
class Perceptron {
public:
    Perceptron(Storage& storage, const Sizes& sizes, std::uint64_t seed, Device device);

    /// The output of the hidden layer.
    [[nodiscard]] ops::Array features(const ops::Array& samples) const;
    /// One step of SGD, from the features `h` of the samples. Gives the loss of each sample before it.
    [[nodiscard]] ops::Array learn(const ops::Array& samples, const ops::Array& h, const ops::Array& labels,
                                   const ops::Sgd& sgd) const;
    /// From now on, the ranks share the samples of each step.
    void join(ranks::Team* team) noexcept { team_ = team; }
    [[nodiscard]] bool is_in_team() const noexcept { return team_ != nullptr; }
    /// As `learn`, in a team. It cannot be captured.
    [[nodiscard]] ops::Array learn_in_team(const ops::Array& samples, const ops::Array& labels,
                                           const ops::Sgd& sgd) const;
    /// The likeliest class of each sample.
    [[nodiscard]] ops::Array classify(const ops::Array& samples) const;
    /// Until every step so far has changed the weights.
    void wait() const;
    /// A checksum of the bits of all weights and biases.
    [[nodiscard]] std::uint64_t digest() const;

private:
    struct Layer {
        ops::Dense parameters;
        ops::Dense velocity;
    };
    static Layer make_layer(Storage& storage, std::size_t inputs, std::size_t outputs, ops::RandomKey key,
                            Device device);
    [[nodiscard]] std::array<ops::Array, 4> parameters() const;

    ranks::Team* team_ = nullptr;
    Layer hidden_;
    Layer output_;
};

}  // namespace rwflow::train
