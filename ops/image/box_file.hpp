// YOLO's text files: a line for each box, with its label, and its centre and size as shares of the picture.
#pragma once

#include <rwflow/ops/image.hpp>

namespace rwflow::detail {

/// The boxes of the picture `dir/NAME.jpg`, with edges from 0 to 1. They are in `dir/NAME.txt`, or else in the same
/// place with "labels" for the last folder named "images". Without such a file there are none.
/// @throws std::invalid_argument  with the file and the line.
std::vector<ops::Box> read_boxes(const std::string& picture, std::size_t max_boxes);

}  // namespace rwflow::detail
