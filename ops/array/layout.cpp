#include "ops/array/layout.hpp"

namespace rwflow::detail {
namespace {

/// One axis of a map, with the strides of its output and its two inputs.
struct MapAxis {
    std::ptrdiff_t extent = 1;
    std::array<std::ptrdiff_t, 3> strides{};

    [[nodiscard]] bool is_continued_by(const MapAxis& outer) const noexcept {
        return outer.strides == std::array{strides[0] * extent, strides[1] * extent, strides[2] * extent};
    }
};

/// Walks through the axes of one operand of a map, from the innermost.
class MapOperand {
public:
    MapOperand(const StridedView* view, ops::DType dtype) noexcept
        : view_{view},
          element_bytes_{static_cast<std::ptrdiff_t>(ops::element_bytes(dtype))},
          axis_{view != nullptr ? view->shape.rank() : 0},
          first_{view != nullptr && view->layout != nullptr ? view->layout->first : 0} {}

    /// 0 where the operand is broadcast.
    std::ptrdiff_t next_stride() noexcept {
        if (axis_ == 0 || view_->shape[--axis_] == 1) {
            return 0;
        }
        const std::ptrdiff_t stride = view_->layout != nullptr ? view_->layout->strides[axis_] : passed_;
        passed_ *= static_cast<std::ptrdiff_t>(view_->shape[axis_]);
        return stride;
    }
    void start_later(std::ptrdiff_t elements) noexcept { first_ += elements; }
    [[nodiscard]] std::byte* first() const noexcept {
        return view_ != nullptr ? view_->lowest + first_ * element_bytes_ : nullptr;
    }

private:
    const StridedView* view_;
    std::ptrdiff_t element_bytes_;
    std::size_t axis_;
    std::ptrdiff_t first_;
    std::ptrdiff_t passed_ = 1;
};

}  // namespace

ops::Strides strides_of(const ops::Array& array) noexcept {
    if (const ArrayLayout* layout = Arrays::layout(array)) {
        return layout->strides;
    }
    ops::Strides strides{};
    std::ptrdiff_t stride = 1;
    for (std::size_t axis = array.shape().rank(); axis-- > 0;) {
        strides[axis] = stride;
        stride *= static_cast<std::ptrdiff_t>(array.shape()[axis]);
    }
    return strides;
}

std::ptrdiff_t first_of(const ops::Array& array) noexcept {
    return array.is_contiguous() ? 0 : Arrays::layout(array)->first;
}

Region region_at(const ops::Array& array, std::size_t origin) noexcept {
    const BufferRange& range = Arrays::range(array);
    const std::size_t lowest = origin + range.offset_bytes;
    return array.is_contiguous() ? Region::range(lowest, lowest + range.size_bytes)
                                 : Arrays::layout(array)->box.moved_to(lowest);
}

bool are_same_elements(const ops::Array& a, const ops::Array& b) noexcept {
    const BufferRange& in_a = Arrays::range(a);
    const BufferRange& in_b = Arrays::range(b);
    if (in_a.handle != in_b.handle || in_a.offset_bytes != in_b.offset_bytes || in_a.size_bytes != in_b.size_bytes) {
        return false;
    }
    return a.is_contiguous() || b.is_contiguous() ? a.is_contiguous() && b.is_contiguous()
                                                  : a.shape() == b.shape() && strides_of(a) == strides_of(b);
}

// From the innermost axis outwards. `left` evenly spaced elements, `stride` apart, have no new axis yet.
std::optional<ops::Strides> strides_for(const ops::Shape& wanted, const ops::Shape& shape,
                                        const ops::Strides& strides) noexcept {
    ops::Strides made{};
    std::size_t left = 1;
    std::ptrdiff_t stride = 0;
    for (std::size_t next = wanted.rank(), axis = shape.rank(); next-- > 0;) {
        while (left % wanted[next] != 0) {
            if (shape[--axis] == 1) {
                continue;
            }
            if (left == 1) {
                stride = strides[axis];
            } else if (strides[axis] != stride * static_cast<std::ptrdiff_t>(left)) {
                return std::nullopt;
            }
            left *= shape[axis];
        }
        made[next] = stride;
        stride *= static_cast<std::ptrdiff_t>(wanted[next]);
        left /= wanted[next];
    }
    return made;
}

// The order of a map's elements is free, so it runs forwards through the memory of its output.
void lay_out(arrays::Map& map, const StridedView& out, const StridedView* a, const StridedView* b) noexcept {
    std::array operands{MapOperand{&out, map.to}, MapOperand{a, map.from}, MapOperand{b, map.from}};
    std::array<MapAxis, ops::Shape::max_rank> axes{MapAxis{1, {1, 0, 0}}};
    std::size_t count = 0;
    for (std::size_t index = out.shape.rank(); index-- > 0;) {
        MapAxis axis{static_cast<std::ptrdiff_t>(out.shape[index]),
                     {operands[0].next_stride(), operands[1].next_stride(), operands[2].next_stride()}};
        if (axis.extent == 1) {
            continue;
        }
        if (axis.strides[0] < 0) {
            for (std::size_t each = 0; each < operands.size(); ++each) {
                operands[each].start_later(axis.strides[each] * (axis.extent - 1));
                axis.strides[each] = -axis.strides[each];
            }
        }
        std::size_t place = count++;
        for (; place > 0 && axes[place - 1].strides[0] > axis.strides[0]; --place) {
            axes[place] = axes[place - 1];
        }
        axes[place] = axis;
    }
    map.rank = 1;
    for (std::size_t index = 1; index < count; ++index) {
        if (axes[map.rank - 1].is_continued_by(axes[index])) {
            axes[map.rank - 1].extent *= axes[index].extent;
        } else {
            axes[map.rank++] = axes[index];
        }
    }
    for (std::size_t index = 0; index < map.rank; ++index) {
        map.extents[index] = static_cast<std::size_t>(axes[index].extent);
        map.out_strides[index] = axes[index].strides[0];
        map.a.strides[index] = axes[index].strides[1];
        map.b.strides[index] = axes[index].strides[2];
    }
    map.count = out.shape.size();
    map.out = operands[0].first();
    map.a.elements = operands[1].first();
    map.b.elements = operands[2].first();
}

}  // namespace rwflow::detail
