#include <algorithm>
#include <rwflow/ops/shape.hpp>
#include <stdexcept>

namespace rwflow::ops {
namespace {

constexpr std::size_t max_elements = PTRDIFF_MAX / sizeof(double);

std::string listed(std::span<const std::size_t> extents) {
    std::string text = "(";
    for (const std::size_t extent : extents) {
        text += text.size() > 1 ? ", " : "";
        text += extent == unknown ? "?" : std::to_string(static_cast<std::ptrdiff_t>(extent));
    }
    return text + (extents.size() == 1 ? ",)" : ")");
}

}  // namespace

std::string_view to_string(DType dtype) noexcept {
    constexpr std::array<std::string_view, 5> names{"float32", "float64", "int32", "uint8", "bool"};
    const auto index = static_cast<std::size_t>(dtype);
    return index < names.size() ? names[index] : "no type";
}

Shape::Shape(std::span<const std::size_t> extents) : rank_{extents.size()} {
    if (rank_ > max_rank) {
        throw std::length_error{"cannot make the shape " + listed(extents) + ": it has more than 6 axes"};
    }
    std::size_t product = 1;  // Without the zeros, so that no product of some of the extents overflows either.
    for (std::size_t axis = 0; axis < rank_; ++axis) {
        const std::size_t extent = extents_[axis] = extents[axis];
        if (extent != unknown && extent != 0 &&
            (__builtin_mul_overflow(product, extent, &product) || product > max_elements)) {
            throw std::length_error{"cannot make the shape " + listed(extents) +
                                    ": an extent is negative, or its size overflows"};
        }
        size_ = extent == unknown || size_ == unknown ? unknown : size_ * extent;
    }
}

Shape Shape::with(std::size_t axis, std::size_t extent) const {
    if (axis >= rank_) {
        throw std::out_of_range{"the shape " + to_string(*this) + " has no axis " + std::to_string(axis)};
    }
    std::array<std::size_t, max_rank> changed = extents_;
    changed[axis] = extent;
    return Shape{std::span{changed.data(), rank_}};
}

std::string to_string(const Shape& shape) { return listed({shape.begin(), shape.end()}); }

bool may_match(const Shape& a, const Shape& b) noexcept {
    return std::ranges::equal(a, b, [](std::size_t x, std::size_t y) { return may_match(x, y); });
}

}  // namespace rwflow::ops
