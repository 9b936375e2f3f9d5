// The fields of a data set of pictures, and how boxes lie in theirs.
#pragma once

#include <algorithm>
#include <rwflow/ops/image.hpp>

namespace rwflow::detail {

/// Left, top, right, bottom and label.
inline constexpr std::size_t box_floats = 5;

inline std::vector<ops::Field> picture_fields(ops::Size size, std::size_t max_boxes) {
    std::vector<ops::Field> fields{{"images", ops::DType::float32, {3, size.height, size.width}},
                                   {"labels", ops::DType::int32, {}}};
    if (max_boxes > 0) {
        fields.push_back({"boxes", ops::DType::float32, {max_boxes, box_floats}});
    }
    return fields;
}

/// The boxes must fit. The other rows become -1.
inline void write_box_rows(std::span<const ops::Box> boxes, std::span<float> rows) {
    auto out = rows.begin();
    for (const ops::Box& box : boxes) {
        const std::array row{box.left, box.top, box.right, box.bottom, static_cast<float>(box.label)};
        out = std::copy(row.begin(), row.end(), out);
    }
    std::fill(out, rows.end(), -1.0F);
}

inline std::vector<ops::Box> read_box_rows(std::span<const float> rows) {
    std::vector<ops::Box> boxes;
    for (; rows.size() >= box_floats && rows[4] >= 0; rows = rows.subspan(box_floats)) {
        boxes.push_back({rows[0], rows[1], rows[2], rows[3], static_cast<std::int32_t>(rows[4])});
    }
    return boxes;
}

}  // namespace rwflow::detail
