// Training on several ranks. Each takes its rows of the same batch, and all apply the same gradients.
#pragma once

#include "tools/commands/ranks/ranks.hpp"
#include "tools/commands/train/perceptron.hpp"

namespace rwflow::train {

/// Calls `train`. Under a launcher, the network's steps are shared meanwhile, and it returns each rank's digest.
std::vector<std::uint64_t> on_all_ranks(Engine& engine, Storage& storage, Device device, Perceptron& network,
                                        const std::function<void()>& train);

}  // namespace rwflow::train
