// Pictures to augment where the user has none: shapes in a landscape, each with its box.
#pragma once

#include "tools/commands/augment/recipes.hpp"

namespace rwflow::augment {

/// With the fields of `ops::jpeg_folder`, from JPEG files that it keeps in memory.
ops::Dataset generated_dataset(Engine& engine, std::size_t count, const Recipe& recipe);

}  // namespace rwflow::augment
