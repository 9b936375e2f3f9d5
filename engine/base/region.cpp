#include "engine/base/region.hpp"

#include <algorithm>
#include <numeric>

namespace rwflow::detail {
namespace {

using Axis = Region::Axis;

constexpr int most_search_steps = 1000;

std::size_t reach_of(Axis axis) noexcept { return axis.stride_bytes * (axis.count - 1); }

Axis outer_axis(const Region& box) noexcept { return box.axes[box.rank - 1]; }

// What the outer axis repeats.
Region row_of(const Region& box, std::size_t index) noexcept {
    Region row = box;
    row.end -= reach_of(outer_axis(box));
    row.axes[--row.rank] = {};
    return row.moved_to(box.begin + index * outer_axis(box).stride_bytes);
}

// Adds an outer axis, or lengthens the run or the last axis if it continues that. Returns false if there is no room.
bool repeat(Region& region, Axis axis) noexcept {
    if (axis.count == 1 || (region.is_range() && axis.stride_bytes <= region.run_bytes)) {
        region.run_bytes += reach_of(axis);
    } else if (!region.is_range() && axis.stride_bytes == outer_axis(region).stride_bytes * outer_axis(region).count) {
        region.axes[region.rank - 1].count *= axis.count;
    } else if (region.rank < Region::max_axes) {
        region.axes[region.rank++] = axis;
    } else {
        return false;
    }
    region.end += reach_of(axis);
    return true;
}

void append_repeated(Region region, Axis axis, std::vector<Region>& out) {
    if (repeat(region, axis)) {
        out.push_back(region);
        return;
    }
    for (std::size_t index = 0; index < axis.count; ++index) {
        out.push_back(region.moved_to(region.begin + index * axis.stride_bytes));
    }
}

// Appends the rows [first, last) of the box.
void append_rows(const Region& box, std::size_t first, std::size_t last, std::vector<Region>& out) {
    if (first < last) {
        append_repeated(row_of(box, first), {outer_axis(box).stride_bytes, last - first}, out);
    }
}

// Whether its rows follow each other without interleaving. Between its ends such a box repeats with its outer stride.
bool is_periodic(const Region& region) noexcept {
    return region.is_range() || row_of(region, 0).end - region.begin <= outer_axis(region).stride_bytes;
}

// The indexes of the rows that reach into the window.
std::pair<std::size_t, std::size_t> rows_in(const Region& box, ByteRange window) noexcept {
    const auto [stride, count] = outer_axis(box);
    const std::size_t first_end = row_of(box, 0).end;
    return {window.begin < first_end ? 0 : (window.begin - first_end) / stride + 1,
            window.end <= box.begin ? 0 : std::min(count, (window.end - 1 - box.begin) / stride + 1)};
}

// Appends the part of `region` inside the window.
void clip(const Region& region, ByteRange window, std::vector<Region>& out) {
    window = {std::max(window.begin, region.begin), std::min(window.end, region.end)};
    if (window.begin >= window.end) {
        return;
    }
    if (region.is_range()) {
        out.push_back(Region::range(window.begin, window.end));
        return;
    }
    auto [first, last] = rows_in(region, window);
    while (first < last && row_of(region, first).begin < window.begin) {
        clip(row_of(region, first++), window, out);
    }
    while (first < last && row_of(region, last - 1).end > window.end) {
        clip(row_of(region, --last), window, out);
    }
    append_rows(region, first, last, out);
}

// The distance after which both repeat, or 0 if there is none up to `most`.
std::size_t common_period(const Region& region, const Region& box, std::size_t most) noexcept {
    const std::size_t own = region.is_range() ? 1 : outer_axis(region).stride_bytes;
    const std::size_t factor = own / std::gcd(own, outer_axis(box).stride_bytes);
    const bool fits = is_periodic(region) && is_periodic(box) && factor <= most / outer_axis(box).stride_bytes;
    return fits ? factor * outer_axis(box).stride_bytes : 0;
}

// Appends the part of `region` that is inside the window and not in `hole`.
void subtract_in(const Region& region, const Region& hole, ByteRange window, std::vector<Region>& rest) {
    std::vector<Region> pieces;
    std::vector<Region> holes;
    clip(region, window, pieces);
    clip(hole, window, holes);
    for (const Region& each : holes) {
        subtract(pieces, each);
    }
    rest.insert(rest.end(), pieces.begin(), pieces.end());
}

// For boxes of one grid: the rows step alike, and each meets one row of the other box. Returns false for any others.
bool subtract_rows(const Region& box, const Region& hole, std::vector<Region>& rest) {
    if (box.is_range() || outer_axis(box).stride_bytes != outer_axis(hole).stride_bytes || !is_periodic(box) ||
        !is_periodic(hole)) {
        return false;
    }
    const auto [first, last] = rows_in(box, {hole.begin, hole.end});
    const Region row = row_of(box, first);
    const std::size_t stride = outer_axis(hole).stride_bytes;
    const Region hole_row = row_of(hole, rows_in(hole, {row.begin, row.end}).first);
    if (row.end > hole_row.begin + stride || row.begin + stride < hole_row.end) {
        return false;
    }
    std::vector<Region> pattern;
    row.subtract(hole_row, pattern);
    append_rows(box, 0, first, rest);
    for (const Region& piece : pattern) {
        append_repeated(piece, {stride, last - first}, rest);
    }
    append_rows(box, last, outer_axis(box).count, rest);
    return true;
}

// Whether some steps along each axis, and up to `slack` single bytes, add up to `distance`.
bool can_reach(std::span<const Axis> axes, std::size_t slack, std::size_t distance, int& budget) noexcept {
    if (axes.empty()) {
        return distance <= slack;
    }
    const auto [stride, count] = axes.back();
    const std::span<const Axis> shorter = axes.first(axes.size() - 1);
    std::size_t rest = slack;
    for (const Axis axis : shorter) {
        rest += reach_of(axis);
    }
    // The longer axes only take multiples of their common divisor, so the others must make up the remainder.
    for (std::size_t first = shorter.size(), divisor = stride, others = rest;; others -= reach_of(shorter[first])) {
        if (distance % divisor > others) {
            return false;
        }
        if (first-- == 0) {
            break;
        }
        divisor = std::gcd(divisor, shorter[first].stride_bytes);
    }
    for (std::size_t taken = std::min(count, distance / stride + 1);
         taken-- > 0 && distance - taken * stride <= rest;) {
        if (--budget < 0 || can_reach(shorter, slack, distance - taken * stride, budget)) {
            return true;
        }
    }
    return false;
}

// For two boxes of one matrix: if any run of the later meets the earlier box, then its first does.
bool meets_first_run(const Region& earlier, const Region& later) noexcept {
    const auto [stride, count] = earlier.axes[0];
    const std::size_t row = (later.begin - earlier.begin) / stride;
    const std::size_t column = (later.begin - earlier.begin) % stride;
    return (row < count && column < earlier.run_bytes) || (row + 1 < count && column + later.run_bytes > stride);
}

}  // namespace

Region Region::box(std::size_t first, std::size_t element_bytes, std::span<const Dimension> view) {
    std::array<Axis, max_axes> few;
    std::vector<Axis> many(view.size() > few.size() ? view.size() : 0);
    Axis* const room = many.empty() ? few.data() : many.data();
    std::size_t count = 0;
    for (const auto [stride_bytes, extent] : view) {
        if (extent == 0 || element_bytes == 0) {
            return {};
        }
        const Axis axis{static_cast<std::size_t>(stride_bytes < 0 ? -stride_bytes : stride_bytes), extent};
        first -= stride_bytes < 0 ? reach_of(axis) : 0;
        if (extent != 1) {
            std::size_t place = count++;
            for (; place > 0 && axis < room[place - 1]; --place) {
                room[place] = room[place - 1];
            }
            room[place] = axis;
        }
    }
    const std::span sorted{room, count};
    Region made = range(first, first + element_bytes);
    for (std::size_t next = 0, filled = 0; next < sorted.size();) {
        if (!repeat(made, sorted[next++])) {
            element_bytes += reach_of(sorted[filled++]);
            made = range(first, first + element_bytes);
            next = filled;
        }
    }
    return made;
}

// A shared byte is so many steps up from this region's first byte, and so many down from the other's last.
bool Region::shares_a_byte(const Region& other) const noexcept {
    if (rank == 1 && other.rank == 1 && axes[0].stride_bytes == other.axes[0].stride_bytes) {
        return begin <= other.begin ? meets_first_run(*this, other) : meets_first_run(other, *this);
    }
    std::array<Axis, 2 * max_axes> both;
    const auto last = std::ranges::merge(used_axes(), other.used_axes(), both.begin()).out;
    std::size_t size = 0;
    for (const Axis axis : std::span{both.begin(), last}) {
        // An axis whose step is a number of steps that the axis before it has only makes that one longer.
        const std::size_t steps = size != 0 ? axis.stride_bytes / both[size - 1].stride_bytes : 0;
        if (size != 0 && steps * both[size - 1].stride_bytes == axis.stride_bytes && steps <= both[size - 1].count) {
            both[size - 1].count += steps * (axis.count - 1);
        } else {
            both[size++] = axis;
        }
    }
    int budget = most_search_steps;
    return can_reach(std::span{both}.first(size), run_bytes + other.run_bytes - 2, other.end - 1 - begin, budget);
}

// Steps of `other` that are whole rows of this box cancel. What is left of it must lie in one row.
bool Region::box_covers(const Region& other) const noexcept {
    auto [stride, count] = outer_axis(*this);
    Region left = other;
    for (; !left.is_range() && outer_axis(left).stride_bytes % stride == 0; left = row_of(left, 0)) {
        count -= std::min(count, reach_of(outer_axis(left)) / stride);
    }
    return count != 0 && row_of(*this, std::min((other.begin - begin) / stride, count - 1)).covers(left);
}

// Where both regions repeat, one period is worked out and repeated. What is left is taken row by row.
void Region::subtract(const Region& hole, std::vector<Region>& rest) const {
    if (!overlaps(hole)) {
        rest.push_back(*this);
        return;
    }
    if (hole.covers(*this) || (!hole.is_range() && subtract_rows(*this, hole, rest))) {
        return;
    }
    const ByteRange both{std::max(begin, hole.begin), std::min(end, hole.end)};
    if (hole.is_range()) {
        clip(*this, {begin, both.begin}, rest);
        clip(*this, {both.end, end}, rest);
    } else if (const std::size_t period = common_period(*this, hole, (both.end - both.begin) / 2); period != 0) {
        const std::size_t count = (both.end - both.begin) / period;
        std::vector<Region> pattern;
        subtract_in(*this, hole, {both.begin, both.begin + period}, pattern);
        clip(*this, {begin, both.begin}, rest);
        for (const Region& piece : pattern) {
            append_repeated(piece, {period, count}, rest);
        }
        subtract_in(*this, hole, {both.begin + count * period, end}, rest);
    } else if (!is_range() && outer_axis(*this).stride_bytes > outer_axis(hole).stride_bytes) {
        const auto [first, last] = rows_in(*this, both);
        append_rows(*this, 0, first, rest);
        for (std::size_t index = first; index < last; ++index) {
            row_of(*this, index).subtract(hole, rest);
        }
        append_rows(*this, last, outer_axis(*this).count, rest);
    } else {
        std::vector<Region> pieces{*this};
        for (auto [index, last] = rows_in(hole, both); index < last; ++index) {
            detail::subtract(pieces, row_of(hole, index));
        }
        rest.insert(rest.end(), pieces.begin(), pieces.end());
    }
}

std::string Region::describe() const {
    std::size_t runs = 1;
    for (const Axis axis : used_axes()) {
        runs *= axis.count;
    }
    return "bytes " + std::to_string(begin) + " to " + std::to_string(end - 1) +
           (is_range() ? "" : " (" + std::to_string(runs) + " runs of " + std::to_string(run_bytes) + ')');
}

void subtract(std::vector<Region>& regions, const Region& hole) {
    std::vector<Region> rest;
    for (const Region& each : regions) {
        each.subtract(hole, rest);
    }
    regions.swap(rest);
}

}  // namespace rwflow::detail
