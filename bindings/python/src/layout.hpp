// The bytes that a strided view covers, and whether two views share one.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace rwflow::python {

/// Equal for views of the same bytes in another order: reversed, transposed, reshaped or broadcast.
struct Layout {
    struct Axis {
        std::int64_t stride_bytes;
        std::int64_t steps;  // Its extent, less one.
        friend auto operator<=>(const Axis&, const Axis&) = default;
    };

    /// Covers nothing.
    Layout() = default;
    /// `first` is the address of the element whose indexes are all 0. Strides may have any sign.
    Layout(const void* first, std::int64_t element_bytes, std::vector<Axis> view = {});

    [[nodiscard]] bool empty() const noexcept { return run_bytes == 0; }
    /// Exact, except that it says yes where the answer would take more than a thousand steps.
    [[nodiscard]] bool overlaps(const Layout& other) const;
    /// May say no although it does, if this layout has gaps.
    [[nodiscard]] bool covers(const Layout& other) const noexcept;

    friend auto operator<=>(const Layout&, const Layout&) = default;

    int scale = 0;  // `end - begin` is below two to this power.
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::int64_t run_bytes = 0;  // Adjacent ones, which the axes repeat.
    std::vector<Axis> axes;      // By rising stride.
};

}  // namespace rwflow::python
