// Where the elements of a strided view are, and the arithmetic on that.
//
// Note [Views]
// An array holds the slice of its buffer from its lowest element to its highest. A view that is not contiguous also has
// a layout, whose box is what its accesses name. So the engine orders and poisons just the view's elements.
// Element-wise kernels follow the strides. Every other kernel gets a contiguous copy: see kernel_copies.cpp.
#pragma once

#include <rwflow/ops/kernel.hpp>

#include "engine/base/region.hpp"
#include "ops/array/map.hpp"

namespace rwflow::detail {

struct ArrayLayout {
    ops::Strides strides;  // 0 for an axis of one element.
    std::ptrdiff_t first;  // How many elements above the lowest one the element is whose indexes are all 0.
    Region box;            // Counted from the lowest element.
};

/// Of any array whose shape is known.
ops::Strides strides_of(const ops::Array& array) noexcept;
/// As `ArrayLayout::first`, for any array.
std::ptrdiff_t first_of(const ops::Array& array) noexcept;
/// The bytes of an array of fixed size, if its buffer starts at `origin`.
Region region_at(const ops::Array& array, std::size_t origin) noexcept;

/// Whether they have the same elements in the same row-major order, on one buffer.
bool are_same_elements(const ops::Array& a, const ops::Array& b) noexcept;

/// The strides with which `wanted` runs through the elements of a view in the same order, if there are any.
/// The two shapes have the same size, which is not 0.
std::optional<ops::Strides> strides_for(const ops::Shape& wanted, const ops::Shape& shape,
                                        const ops::Strides& strides) noexcept;

/// Gives the map its elements and axes. `out` has elements, and the inputs broadcast to it. Null stands for a number.
void lay_out(arrays::Map& map, const StridedView& out, const StridedView* a, const StridedView* b) noexcept;

/// "name (file:line): problem".
std::string said(const ops::Call& call, std::string_view problem);

}  // namespace rwflow::detail
