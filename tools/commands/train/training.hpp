// Trains a perceptron on one data set, and tests it on another.
#pragma once

#include <rwflow/ops/loader.hpp>
#include <vector>

#include "tools/commands/train/perceptron.hpp"

namespace rwflow::train {

struct Settings {
    std::size_t epochs = 0;
    std::size_t batch_size = 0;
    std::uint64_t seed = 0;
    /// Of the first step. The learning rate then falls evenly, to reach 0 after the last.
    ops::Sgd sgd{};
    Device device{};
};

struct Epoch {
    double mean_loss = 0;
    double seconds = 0;
};

/// Shows its progress. It stops early, after an epoch whose loss is not finite.
std::vector<Epoch> fit(Engine& engine, Storage& storage, const Perceptron& network, const ops::Dataset& data,
                       const Settings& settings);

/// The fraction of the samples that it classifies right.
double accuracy(Storage& storage, const Perceptron& network, const ops::Dataset& data, const Settings& settings);

}  // namespace rwflow::train
