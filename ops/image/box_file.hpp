// YOLO's text files: a line for each box, with its label, and its centre and size as shares of the picture.
#pragma once

#include <rwflow/ops/image.hpp>

namespace rwflow::detail {

/// The boxes in a file, with edges from 0 to 1.
/// @throws std::invalid_argument  with the file and the line.
std::vector<ops::Box> read_boxes(const std::string& path, std::size_t max_boxes);

/// Whether the first line of a text file has four numbers in a row, unlike a list of classes or a note.
bool looks_like_boxes(const std::string& path);

/// The name of the format, if the start of the file shows boxes in XML, JSON or a table; else null.
const char* other_box_format(const std::string& path);

}  // namespace rwflow::detail
