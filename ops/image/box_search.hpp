// Finds each picture's file of boxes, and the boxes that would be lost.
#pragma once

#include "ops/image/picture_listing.hpp"

namespace rwflow::detail {

/// Sets `box_file` in the pictures of `listing`, which is that of `folder`, and adds to its warnings.
/// docs/reference/loading.md says where the files may be.
/// @throws std::invalid_argument  if a picture has two files that differ, or may have boxes that it would not get.
void find_box_files(const std::string& folder, PictureListing& listing);

}  // namespace rwflow::detail
