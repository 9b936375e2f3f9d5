// The element type and the extents of an array.
//
//     rwflow::ops::Shape batch{128, 784};
//     std::cout << to_string(batch) << " has " << batch.size() << " elements";  // (128, 784) has 100352 elements
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <rwflow/detail/fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace rwflow::ops {
class Shape;
}

// A shape is a range of its extents, but `size` counts the elements of the array. Algorithms must not use that.
template <>
inline constexpr bool std::ranges::disable_sized_range<rwflow::ops::Shape> = true;

namespace rwflow::ops {

enum class DType : std::uint8_t { float32, float64, int32, uint8, boolean };

template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, std::int32_t> ||
    std::same_as<T, std::uint8_t> || std::same_as<T, bool>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? DType::float32
                                  : std::same_as<T, double>       ? DType::float64
                                  : std::same_as<T, std::int32_t> ? DType::int32
                                  : std::same_as<T, std::uint8_t> ? DType::uint8
                                                                  : DType::boolean;

constexpr std::size_t element_bytes(DType dtype) noexcept {
    return dtype == DType::float64 ? 8 : dtype == DType::float32 || dtype == DType::int32 ? 4 : 1;
}

/// NumPy's name for it.
RWFLOW_API std::string_view to_string(DType dtype) noexcept;

/// An extent that is known only once an operation has run.
inline constexpr std::size_t unknown = SIZE_MAX;

/// Extents, the outermost first.
class RWFLOW_API Shape {
public:
    static constexpr std::size_t max_rank = 6;

    /// No axes, and so one element.
    constexpr Shape() noexcept = default;
    /// An extent of -1 is `unknown`.
    /// @throws std::length_error  for another negative extent, too many axes, or a product that overflows.
    explicit Shape(std::span<const std::size_t> extents);
    template <std::integral... Extents>
    Shape(Extents... extents) : Shape{std::array{static_cast<std::size_t>(extents)...}} {}

    [[nodiscard]] constexpr std::size_t rank() const noexcept { return rank_; }
    [[nodiscard]] constexpr std::size_t operator[](std::size_t axis) const noexcept { return extents_[axis]; }
    [[nodiscard]] constexpr const std::size_t* begin() const noexcept { return extents_.data(); }
    [[nodiscard]] constexpr const std::size_t* end() const noexcept { return extents_.data() + rank_; }

    /// The number of elements; `unknown` if an extent is.
    [[nodiscard]] constexpr std::size_t size() const noexcept { return size_; }
    [[nodiscard]] constexpr bool known() const noexcept { return size_ != unknown; }

    /// The same, but for the extent of one axis.
    /// @throws std::out_of_range  if it has no such axis.
    [[nodiscard]] Shape with(std::size_t axis, std::size_t extent) const;

    friend constexpr bool operator==(const Shape&, const Shape&) noexcept = default;

private:
    std::array<std::size_t, max_rank> extents_{};
    std::size_t size_ = 1;
    std::size_t rank_ = 0;
};

/// For each axis, the distance from one element to the next, in elements.
using Strides = std::array<std::ptrdiff_t, Shape::max_rank>;

/// As NumPy prints it, with ? for `unknown`: (?, 3).
RWFLOW_API std::string to_string(const Shape& shape);

/// Whether two extents, or two shapes, are equal or may yet turn out to be.
constexpr bool may_match(std::size_t a, std::size_t b) noexcept { return a == b || a == unknown || b == unknown; }
RWFLOW_API bool may_match(const Shape& a, const Shape& b) noexcept;

}  // namespace rwflow::ops
