// The pipelines that `rwflow run augment` offers. tools/bench/augment.py builds the same ones in the peers.
#pragma once

#include <rwflow/ops/image.hpp>

namespace rwflow::augment {

struct Recipe {
    std::string name;
    std::size_t batch_size;
    std::size_t max_boxes;
    ops::AugmentOptions options;
};

/// Without a name, the first.
/// @throws std::invalid_argument  for an unknown name.
Recipe find_recipe(const std::optional<std::string>& name);
std::string recipe_names();

}  // namespace rwflow::augment
