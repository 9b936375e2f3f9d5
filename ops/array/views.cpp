// Views of arrays. Making one is arithmetic. See Note [Views].
#include <algorithm>
#include <stdexcept>

#include "ops/array/layout.hpp"

namespace rwflow::detail {

ops::Array Arrays::strided(const ops::Array& array, std::ptrdiff_t first, const ops::Shape& shape,
                           ops::Strides strides) {
    ops::Array view = array;
    view.shape_.declared = shape;
    view.layout_ = nullptr;
    if (shape.size() == 0) {
        view.bytes_ = array.bytes_.slice(0, 0);
        return view;
    }
    const auto element_bytes = static_cast<std::ptrdiff_t>(ops::element_bytes(array.dtype()));
    std::array<Region::Dimension, ops::Shape::max_rank> dimensions{};
    std::ptrdiff_t lowest = first;
    std::ptrdiff_t highest = first;
    bool contiguous = true;
    for (std::size_t axis = shape.rank(), inner = 1; axis-- > 0; inner *= shape[axis]) {
        strides[axis] = shape[axis] == 1 ? 0 : strides[axis];
        contiguous &= shape[axis] == 1 || std::cmp_equal(strides[axis], inner);
        (strides[axis] < 0 ? lowest : highest) += strides[axis] * static_cast<std::ptrdiff_t>(shape[axis] - 1);
        dimensions[axis] = {strides[axis] * element_bytes, shape[axis]};
    }
    view.bytes_ = array.bytes_.slice(lowest * element_bytes, (highest + 1 - lowest) * element_bytes);
    if (!contiguous) {
        const Region box =
            Region::box((first - lowest) * element_bytes, element_bytes, std::span{dimensions}.first(shape.rank()));
        view.layout_ = std::make_shared<const ArrayLayout>(ArrayLayout{strides, first - lowest, box});
    }
    return view;
}

BufferArgument Arrays::narrowed(const BufferArgument& all, const ArrayLayout& layout) noexcept {
    return layout.box.is_range() ? all : Buffers::in_box(all, layout.box);
}

}  // namespace rwflow::detail

namespace rwflow::ops {
namespace {

/// A view, while its axes are chosen from those of an array.
class ViewMaker {
public:
    ViewMaker(const Array& array, const detail::ArrayShape& shape, const Call& call) : array_{&array}, call_{call} {
        detail::Arrays::check(array, call);
        if (shape.made != nullptr) {
            call.refuse(
                "an operation decides the size of this array. Assign it to one of known shape, and slice that.");
        }
        old_strides_ = detail::strides_of(array);
        first_ = detail::first_of(array);
    }

    [[noreturn]] void refuse_range(const std::string& problem) const {
        throw std::out_of_range{detail::said(call_, problem)};
    }

    void add(std::size_t extent, std::ptrdiff_t stride) {
        if (rank_ == Shape::max_rank) {
            refuse_range("the view would have more than 6 axes");
        }
        extents_[rank_] = extent;
        strides_[rank_++] = stride;
    }
    void keep(std::size_t axis) { add(array_->shape()[axis], old_strides_[axis]); }
    void pick(std::size_t axis, std::ptrdiff_t position) {
        const std::ptrdiff_t extent = extent_of(axis);
        if (position < -extent || position >= extent) {
            refuse_range("index " + std::to_string(position) + " is out of bounds for axis " + std::to_string(axis) +
                         " with size " + std::to_string(extent));
        }
        first_ += (position < 0 ? position + extent : position) * old_strides_[axis];
    }
    void cut(std::size_t axis, const Slice& slice) {
        if (slice.step == 0) {
            call_.refuse("the step of a slice cannot be zero");
        }
        const std::ptrdiff_t extent = extent_of(axis);
        const std::ptrdiff_t low = slice.step < 0 ? -1 : 0;
        const std::ptrdiff_t high = low + extent;
        const auto clipped = [&](std::optional<std::ptrdiff_t> bound, std::ptrdiff_t otherwise) {
            return bound ? std::clamp(*bound < 0 ? *bound + extent : *bound, low, high) : otherwise;
        };
        const std::ptrdiff_t start = clipped(slice.start, slice.step < 0 ? high : low);
        const std::ptrdiff_t stop = clipped(slice.stop, slice.step < 0 ? low : high);
        const std::ptrdiff_t step = std::clamp(slice.step, -extent - 1, extent + 1);  // So that nothing overflows.
        const std::ptrdiff_t count = std::max<std::ptrdiff_t>((stop - start + step + (step < 0 ? 1 : -1)) / step, 0);
        first_ += start * old_strides_[axis];
        add(static_cast<std::size_t>(count), step * old_strides_[axis]);
    }

    [[nodiscard]] Array finish() const {
        return detail::Arrays::strided(*array_, first_, Shape{std::span{extents_.data(), rank_}}, strides_);
    }

private:
    [[nodiscard]] std::ptrdiff_t extent_of(std::size_t axis) const {
        return static_cast<std::ptrdiff_t>(array_->shape()[axis]);
    }

    const Array* array_;
    Call call_;
    Strides old_strides_{};
    std::ptrdiff_t first_ = 0;
    std::size_t rank_ = 0;
    std::array<std::size_t, Shape::max_rank> extents_{};
    Strides strides_{};
};

// What a capture compares to find a handle that has moved on to another view. Two views may span the same bytes.
detail::HandlePart watched_part(const Array& array) noexcept {
    const detail::BufferRange& range = detail::Arrays::range(array);
    std::size_t mixed = range.size_bytes;
    if (const detail::ArrayLayout* layout = detail::Arrays::layout(array)) {
        for (const std::ptrdiff_t stride : layout->strides) {
            mixed = mixed * 0x9E37'79B9'7F4A'7C15 + static_cast<std::size_t>(stride);
        }
    }
    return {range.offset_bytes, mixed};
}

}  // namespace

// A capture keeps the first part that it is told of, and the last. `Buffer` tells it of the bytes alone.
Array& Array::operator=(Array&& other) noexcept {
    const auto tell = [&](const Array& after) {
        if (detail::handle_watch != nullptr) [[unlikely]] {
            detail::tell_watch_of_part(&detail::Arrays::range(*this).handle, watched_part(*this), watched_part(after));
        }
    };
    tell(other);
    bytes_ = std::move(other.bytes_);
    layout_ = std::move(other.layout_);
    shape_ = std::move(other.shape_);
    device_ = other.device_;
    dtype_ = other.dtype_;
    loose_bools_ = other.loose_bools_;
    tell(*this);
    return *this;
}

Array Array::view(std::span<const Index> indexes, Caller caller) const {
    using Kind = Index::Kind;
    const auto count = [&](Kind kind) {
        return static_cast<std::size_t>(std::ranges::count(indexes, kind, &Index::kind_));
    };
    if (*this && indexes.size() <= 1 && count(Kind::rest) == indexes.size()) {  // Its shape may be unknown.
        return *this;
    }
    ViewMaker made{*this, shape_, {"view", caller}};
    const std::size_t named = count(Kind::position) + count(Kind::slice);
    if (count(Kind::rest) > 1) {
        made.refuse_range("an index can only have a single ellipsis");
    }
    if (named > shape().rank()) {
        made.refuse_range("too many indices: the shape is " + to_string(shape()) + ", but " + std::to_string(named) +
                          " axes were indexed");
    }
    std::size_t axis = 0;
    for (const Index& index : indexes) {
        switch (index.kind_) {
            case Kind::position:
                made.pick(axis++, index.slice_.start.value_or(0));
                break;
            case Kind::slice:
                made.cut(axis++, index.slice_);
                break;
            case Kind::inserted:
                made.add(1, 0);
                break;
            case Kind::rest:
                for (std::size_t left = shape().rank() - named; left > 0; --left) {
                    made.keep(axis++);
                }
        }
    }
    while (axis < shape().rank()) {
        made.keep(axis++);
    }
    return made.finish();
}

Array Array::rows(std::size_t first, std::size_t count, Caller caller) const {
    const Call call{"rows", caller};
    ViewMaker made{*this, shape_, call};
    if (shape().rank() == 0) {
        call.refuse("the shape () has no rows");
    }
    if (first > shape()[0] || count > shape()[0] - first) {
        made.refuse_range("the shape " + to_string(shape()) + " has no " + std::to_string(count) + " rows from row " +
                          std::to_string(first) + " on");
    }
    made.cut(0, {first, first + count});
    for (std::size_t axis = 1; axis < shape().rank(); ++axis) {
        made.keep(axis);
    }
    return made.finish();
}

Array Array::transpose(Caller caller) const {
    ViewMaker made{*this, shape_, {"transpose", caller}};
    for (std::size_t axis = shape().rank(); axis-- > 0;) {
        made.keep(axis);
    }
    return made.finish();
}

Array Array::transpose(std::span<const int> axes, Caller caller) const {
    const Call call{"transpose", caller};
    ViewMaker made{*this, shape_, call};
    const auto rank = static_cast<int>(shape().rank());
    const auto refuse = [&] { call.refuse("name each axis of the shape " + to_string(shape()) + " once"); };
    if (std::ssize(axes) != rank) {
        refuse();
    }
    std::array<bool, Shape::max_rank> taken{};
    for (const int given : axes) {
        const int axis = given < 0 ? given + rank : given;
        if (axis < 0 || axis >= rank || std::exchange(taken[axis], true)) {
            refuse();
        }
        made.keep(axis);
    }
    return made.finish();
}

bool Array::overlaps(const Array& other) const noexcept {
    const detail::BufferRange& a = detail::Arrays::range(*this);
    const detail::BufferRange& b = detail::Arrays::range(other);
    if (!a.handle || !b.handle || !bytes_.size() || !other.bytes_.size()) {  // A buffer of unknown size has no parts.
        return a.handle && a.handle == b.handle;
    }
    if (a.handle == b.handle) {
        return detail::region_at(*this, 0).overlaps(detail::region_at(other, 0));
    }
    const auto addresses = [](const Array& array) {
        const std::byte* block = detail::host_block(detail::Arrays::range(array)).data();
        return detail::region_at(array, reinterpret_cast<std::uintptr_t>(block));
    };
    return detail::is_wrapped(a) && detail::is_wrapped(b) && addresses(*this).overlaps(addresses(other));
}

}  // namespace rwflow::ops
