// A batch as one picture, for a person to look at.
#pragma once

#include <rwflow/ops/image.hpp>

namespace rwflow::augment {

/// Draws up to twenty samples side by side, with the mean put back and a frame on each box.
/// @throws std::invalid_argument  if the file cannot be written.
void save_contact_sheet(const std::string& path, const ops::Batch& batch, const ops::AugmentOptions& options);

}  // namespace rwflow::augment
