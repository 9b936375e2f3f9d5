// What `Array::view` takes for each axis, with the meaning that it has in NumPy.
//
//     x.view({Slice{1, -1}, Slice{.step = 2}});  // x[1:-1, ::2]
//     x.view({ellipsis, 0, new_axis});           // x[..., 0, None]
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

namespace rwflow::ops {

/// Python's `start:stop:step`. A negative bound counts from the end, and one outside the axis is clipped.
struct Slice {
    std::optional<std::ptrdiff_t> start{};
    std::optional<std::ptrdiff_t> stop{};
    std::ptrdiff_t step = 1;
};

/// Adds an axis of one element.
struct NewAxis {};
inline constexpr NewAxis new_axis;

/// Stands for all the axes that the other indexes leave.
struct Ellipsis {};
inline constexpr Ellipsis ellipsis;

/// One of those three, or a position. A position removes its axis, and counts from the end if it is negative.
class Index {
public:
    template <std::integral Position>
    constexpr Index(Position position) noexcept
        : kind_{Kind::position},
          slice_{std::in_range<std::ptrdiff_t>(position) ? static_cast<std::ptrdiff_t>(position) : PTRDIFF_MAX} {}
    constexpr Index(const Slice& slice) noexcept : kind_{Kind::slice}, slice_{slice} {}
    constexpr Index(NewAxis /*tag*/) noexcept : kind_{Kind::inserted} {}
    constexpr Index(Ellipsis /*tag*/) noexcept : kind_{Kind::rest} {}

private:
    friend class Array;
    enum class Kind : std::uint8_t { position, slice, inserted, rest };

    Kind kind_;
    Slice slice_;  // A position is its `start`.
};

}  // namespace rwflow::ops
