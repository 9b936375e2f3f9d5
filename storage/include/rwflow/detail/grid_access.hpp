// The untyped half of grids, and of the accesses to them.
#pragma once

#include <array>
#include <rwflow/detail/buffer_access.hpp>
#include <rwflow/grid_view.hpp>
#include <span>

namespace rwflow::detail {

/// A braced list of `Count` numbers. A `std::array` would fill a short one with zeros, so deleted overloads take those.
template <std::size_t Count, class Number = std::size_t>
using Braced = Number[Count];  // NOLINT(*-avoid-c-arrays): only these deduce the length of a list.
template <std::size_t Given, std::size_t Rank>
concept TooFewNumbers = (Given < Rank);

/// Sets the axes of a row-major grid, and returns its size.
/// @throws std::length_error  if that overflows.
RWFLOW_API std::size_t lay_out_rows(std::span<BoxAxis> axes, const std::size_t* extents, std::size_t element_bytes);

/// Sets the axes of a grid with these strides, and returns the bytes from its lowest element to its highest.
/// @throws std::length_error      if their number overflows.
/// @throws std::invalid_argument  if it has elements, and `first` is null.
RWFLOW_API std::span<std::byte> lay_out_strided(std::span<BoxAxis> axes, const std::size_t* extents,
                                                const std::ptrdiff_t* strides, std::size_t element_bytes, void* first);

/// Makes a buffer the memory of a grid that spans `size_bytes`.
/// @throws std::invalid_argument  unless the buffer has just that size.
RWFLOW_API void attach_grid(const BufferRange& range, std::size_t size_bytes, std::size_t element_bytes);

/// Says which bytes of a new wrap are those of its strided grid.
RWFLOW_API void attach_strided(const BufferRange& range, std::span<const BoxAxis> axes, std::size_t element_bytes,
                               const void* first);

/// Each throws what its caller documents.
[[noreturn]] RWFLOW_API void refuse_box(const BufferRange& range, std::span<const std::size_t> whole,
                                        const std::size_t* first, const std::size_t* extents);
[[noreturn]] RWFLOW_API void refuse_tiles(const BufferRange& range);

/// An access to a box of a grid. It has the region that its slice points to, so it may outlive that box's handle.
class RWFLOW_API BoxArgument : public BufferArgument {
public:
    /// `range` has the whole grid, whose extents are `extents`.
    BoxArgument(const BufferRange& range, std::size_t element_bytes, std::span<const BoxAxis> axes,
                const std::size_t* extents, AccessMode how, SourceLocation where);
    BoxArgument(const BoxArgument& other) noexcept : BufferArgument{} { *this = other; }
    BoxArgument& operator=(const BoxArgument& other) noexcept;
    ~BoxArgument() = default;

private:
    alignas(std::size_t) std::array<std::byte, 16 * sizeof(std::size_t)> region_;
    Var nothing_;  // An empty box names a buffer of its own, which has no bytes.
};

}  // namespace rwflow::detail
