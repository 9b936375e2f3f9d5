// The steps of SGD, captured once and launched for each batch.
#pragma once

#include <array>
#include <rwflow/ops/loader.hpp>
#include <rwflow/replay.hpp>

#include "tools/commands/train/perceptron.hpp"

namespace rwflow::train {

/// A replay reads fixed arrays, so each batch is copied to those of one of two sides, while the other side learns.
class Steps {
public:
    /// `totals` has one element for each sample of a whole batch. The learning rate falls evenly over the epochs.
    Steps(Engine& engine, const Perceptron& network, ops::Array totals, const ops::Sgd& sgd, std::size_t samples,
          std::size_t epochs);

    /// Launches the next step, which adds the loss of each sample to the totals.
    void take(const ops::Batch& batch, const Group& group);

private:
    /// A launch is ordered as a whole, so a step has two: the next batch can be copied between them.
    struct Side {
        ops::Array samples;
        ops::Array labels;
        ops::Array features;
        Replay forward;
        Replay rest;
    };

    [[nodiscard]] Side capture_side(const ops::Batch& like, std::size_t side) const;

    Engine& engine_;
    const Perceptron& network_;
    const ops::Array totals_;
    const ops::Sgd sgd_;
    const std::size_t whole_per_epoch_;
    const std::size_t per_epoch_;
    const double count_;
    std::size_t taken_ = 0;
    std::size_t whole_taken_ = 0;
    std::array<Side, 2> sides_;
};

}  // namespace rwflow::train
