// A set of bytes: a range, or a strided box. Regions are values, and all that is done with them here is arithmetic.
//
// A box is a run of adjacent bytes, repeated along up to six axes. Views of the same bytes in another order
// (reversed, transposed, reshaped or broadcast) give equal regions.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <rwflow/detail/fwd.hpp>
#include <span>
#include <string>
#include <vector>

namespace rwflow::detail {

struct ByteRange {
    std::size_t begin = 0;
    std::size_t end = 0;
};

struct Region {
    /// Enough for any view of rank 6, also with steps. `box` fills the smallest gaps of a view that needs more.
    static constexpr std::size_t max_axes = 6;

    struct Axis {
        std::size_t stride_bytes = 0;
        std::size_t count = 0;
        friend auto operator<=>(const Axis&, const Axis&) = default;
    };
    /// One dimension of a view, as an array library describes it.
    struct Dimension {
        std::ptrdiff_t stride_bytes = 0;
        std::size_t extent = 0;
    };

    [[nodiscard]] static Region range(std::size_t begin, std::size_t end) noexcept { return {begin, end, end - begin}; }
    /// `first` is the place of the element whose indexes are all 0.
    [[nodiscard]] RWFLOW_API static Region box(std::size_t first, std::size_t element_bytes,
                                               std::span<const Dimension> view);

    [[nodiscard]] bool empty() const noexcept { return begin == end; }
    [[nodiscard]] bool is_range() const noexcept { return rank == 0; }
    [[nodiscard]] std::span<const Axis> used_axes() const noexcept { return std::span{axes}.first(rank); }
    [[nodiscard]] Region moved_to(std::size_t first) const noexcept {
        return {first, first + (end - begin), run_bytes, rank, axes};
    }

    /// Exact, except that it says yes where the answer would take over a thousand steps. That takes unrelated strides.
    [[nodiscard]] bool overlaps(const Region& other) const noexcept {
        return begin < other.end && other.begin < end && !empty() && !other.empty() &&
               ((is_range() && other.is_range()) || shares_a_byte(other));
    }
    /// Exact for a range, and for two boxes of one grid. Otherwise it may say no where the answer is yes.
    [[nodiscard]] bool covers(const Region& other) const noexcept {
        return begin <= other.begin && other.end <= end && (is_range() || box_covers(other));
    }
    /// Appends regions that together are this one without `hole`. Exact, and for two boxes of one grid they are few.
    void subtract(const Region& hole, std::vector<Region>& rest) const;

    /// Calls `visit(ByteRange)` for each run of adjacent bytes.
    template <class Visit>
    void for_each_run(Visit&& visit) const {
        std::array<std::size_t, max_axes> index{};
        for (std::size_t at = begin, axis = 0; !empty(); at += axes[axis].stride_bytes) {
            visit(ByteRange{at, at + run_bytes});
            for (axis = 0; axis < rank && ++index[axis] == axes[axis].count; ++axis) {
                at -= axes[axis].stride_bytes * (axes[axis].count - 1);
                index[axis] = 0;
            }
            if (axis == rank) {
                return;
            }
        }
    }

    /// `bytes 8 to 15`, or `bytes 8 to 79 (3 runs of 8)`, for messages.
    [[nodiscard]] std::string describe() const;

    friend auto operator<=>(const Region&, const Region&) = default;

    std::size_t begin = 0;
    std::size_t end = 0;
    std::size_t run_bytes = 0;
    std::size_t rank = 0;
    std::array<Axis, max_axes> axes{};  // By rising stride. Those from `rank` on are zero.

private:
    [[nodiscard]] RWFLOW_API bool shares_a_byte(const Region& other) const noexcept;
    [[nodiscard]] bool box_covers(const Region& other) const noexcept;
};

/// Replaces `regions` by what they are without `hole`.
void subtract(std::vector<Region>& regions, const Region& hole);

}  // namespace rwflow::detail
