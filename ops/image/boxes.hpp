// How boxes follow their pixels.
#pragma once

#include <algorithm>
#include <rwflow/ops/image.hpp>

namespace rwflow::detail {

/// The boxes once the region `from` has become the region `to`.
inline std::vector<ops::Box> move_boxes(std::span<const ops::Box> boxes, const ops::Rect& from, const ops::Rect& to,
                                        bool mirror = false) {
    const auto x = [&](double value) {
        const double offset = (value - from.left) * to.width / from.width;
        return static_cast<float>(to.left + (mirror ? to.width - offset : offset));
    };
    const auto y = [&](double value) {
        return static_cast<float>(to.top + (value - from.top) * to.height / from.height);
    };
    std::vector<ops::Box> moved;
    for (const ops::Box& box : boxes) {
        moved.push_back(
            {x(mirror ? box.right : box.left), y(box.top), x(mirror ? box.left : box.right), y(box.bottom), box.label});
    }
    return moved;
}

/// What remains of the boxes within `region`. A box with a NaN goes.
inline std::vector<ops::Box> clip_boxes(std::span<const ops::Box> boxes, const ops::Rect& region, float min_visible) {
    const auto area = [](const ops::Box& box) { return (box.right - box.left) * (box.bottom - box.top); };
    std::vector<ops::Box> kept;
    for (const ops::Box& box : boxes) {
        const ops::Box part{std::max<float>(box.left, region.left), std::max<float>(box.top, region.top),
                            std::min<float>(box.right, region.left + region.width),
                            std::min<float>(box.bottom, region.top + region.height), box.label};
        if (part.left < part.right && part.top < part.bottom && area(part) >= min_visible * area(box)) {
            kept.push_back(part);
        }
    }
    return kept;
}

}  // namespace rwflow::detail
