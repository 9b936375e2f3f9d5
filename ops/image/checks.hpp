// What the image operators refuse. Each check throws `std::invalid_argument`.
#pragma once

#include <rwflow/ops/image.hpp>

namespace rwflow::detail {

inline constexpr int max_side = 65'535;

std::string size_text(ops::Size size);

/// `action` completes "cannot ...".
void check_size(std::string_view action, ops::Size size);
void check_image(std::string_view action, const ops::Image& image);
void check_inside(std::string_view action, const ops::Rect& region, ops::Size size);
void check_number(std::string_view action, std::string_view name, float value, float low, float high);
void check_normalisation(std::string_view action, const ops::Rgb& mean, const ops::Rgb& deviation);
void check_options(const ops::AugmentOptions& options);

}  // namespace rwflow::detail
