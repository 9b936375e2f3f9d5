#include "ops/cpu/array_kernels.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <rwflow/parallel_for.hpp>

#include "ops/cpu/array_loops.hpp"

namespace rwflow::detail::arrays {
namespace {

// Up to so many elements are not shared: they take about as long as a worker takes to wake.
constexpr std::size_t grain_elements = std::size_t{1} << 16;
// Ranges start at multiples of this, so that workers share no cache line.
constexpr std::size_t chunk_elements = 1024;
constexpr std::size_t grain_positions = 2048;

std::size_t chunks_of(std::size_t count) { return (count + chunk_elements - 1) / chunk_elements; }

/// An input's element at some index of the map.
class Cursor {
public:
    Cursor(const MapInput& input, DType dtype)
        : strides_{input.strides},
          element_bytes_{ops::element_bytes(dtype)},
          base_{input.elements != nullptr ? static_cast<const std::byte*>(input.elements) : number_.data()} {
        with_type(dtype, [&]<class T>(T) { new (number_.data()) T{static_cast<T>(input.number)}; });
    }
    Cursor(const Cursor&) = delete;
    Cursor& operator=(const Cursor&) = delete;

    /// Going back wraps round, and so does the offset.
    void move(std::size_t axis, std::size_t steps) { offset_ += steps * strides_[axis]; }
    [[nodiscard]] const std::byte* at(std::size_t column) const {
        return base_ + (offset_ + column * strides_[0]) * element_bytes_;
    }

private:
    alignas(double) std::array<std::byte, sizeof(double)> number_{};
    const std::array<std::size_t, ops::Shape::max_rank>& strides_;
    std::size_t element_bytes_;
    const std::byte* base_;
    std::size_t offset_ = 0;
};

void map_range(const Map& map, RowLoop loop, std::size_t first, std::size_t last) {
    Cursor a{map.a, map.from};
    Cursor b{map.b, map.from};
    std::array<std::size_t, ops::Shape::max_rank> index{};
    for (std::size_t axis = 1, rest = first / map.extents[0]; rest != 0; rest /= map.extents[axis++]) {
        index[axis] = rest % map.extents[axis];
        a.move(axis, index[axis]);
        b.move(axis, index[axis]);
    }
    const std::size_t out_bytes = ops::element_bytes(map.to);
    for (std::size_t column = first % map.extents[0]; first < last; column = 0) {
        const std::size_t count = std::min(map.extents[0] - column, last - first);
        loop(a.at(column), b.at(column), static_cast<std::byte*>(map.out) + first * out_bytes, count);
        first += count;
        // Whole rows along the second axis, without the bookkeeping below: they may be very short.
        for (std::size_t row = index[1]; ++row < map.extents[1] && last - first >= map.extents[0]; index[1] = row) {
            a.move(1, 1);
            b.move(1, 1);
            loop(a.at(0), b.at(0), static_cast<std::byte*>(map.out) + first * out_bytes, map.extents[0]);
            first += map.extents[0];
        }
        for (std::size_t axis = 1; axis < map.rank; ++axis) {
            const std::size_t steps = index[axis] + 1 < map.extents[axis] ? 1 : -index[axis];
            index[axis] += steps;
            a.move(axis, steps);
            b.move(axis, steps);
            if (index[axis] != 0) {
                break;
            }
        }
    }
}

// Every row is copied, and only a kept one moves the end on: a random mask would defeat the branch predictor.
template <std::size_t RowBytes>
void compact_short(const std::uint8_t* flags, const std::byte* in, std::byte* out, const std::byte* end) {
    for (; out != end; ++flags, in += RowBytes) {
        std::memcpy(out, in, RowBytes);
        out += static_cast<std::size_t>(*flags != 0) * RowBytes;
    }
}

void compact_rows(const std::uint8_t* flags, const std::byte* in, std::byte* out, const std::byte* end,
                  std::size_t row_bytes) {
    switch (row_bytes) {
        case 1:
            return compact_short<1>(flags, in, out, end);
        case 4:
            return compact_short<4>(flags, in, out, end);
        case 8:
            return compact_short<8>(flags, in, out, end);
        default:
            for (; out != end; ++flags, in += row_bytes) {
                out = *flags != 0 ? std::copy_n(in, row_bytes, out) : out;
            }
    }
}

}  // namespace

void compute(const Map& map) {
    const RowLoop loop = row_loop(map);
    const auto run = [&](std::size_t first, std::size_t last) {
        map_range(map, loop, first * chunk_elements, std::min(last * chunk_elements, map.count));
    };
    if (map.count != 0) {
        parallel_for(0, chunks_of(map.count), run, grain_elements / chunk_elements);
    }
}

void compute(const Fold& fold) {
    const FoldTiles tiles{fold};
    const std::size_t tile_elements = std::min(tiles.width, tile_columns) * std::min(fold.length, fold_depth);
    parallel_for(
        0, fold.outer * tiles.blocks * tiles.strips,
        [&](std::size_t first, std::size_t last) { fold_tiles(fold, first, last); }, grain_elements / tile_elements);
}

void compute(const Draw& draw) {
    parallel_for(
        0, draw.positions(), [&](std::size_t first, std::size_t last) { draw_positions(draw, first, last); },
        grain_positions);
}

Selection::Selection(std::span<const std::uint8_t> flags) : flags_{flags}, offsets_(chunks_of(flags.size()) + 1) {
    const auto count = [&](std::size_t chunk) {
        const std::size_t first = chunk * chunk_elements;
        offsets_[chunk + 1] = count_flags(&flags[first], std::min(chunk_elements, flags.size() - first));
    };
    parallel_for(0, offsets_.size() - 1, count, 4 * grain_elements / chunk_elements);
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
}

void Selection::compact(const std::byte* in, std::byte* out, std::size_t row_bytes) const {
    const auto run = [&](std::size_t first, std::size_t last) {
        const std::size_t row = first * chunk_elements;
        compact_rows(&flags_[row], in + row * row_bytes, out + offsets_[first] * row_bytes,
                     out + offsets_[last] * row_bytes, row_bytes);
    };
    if (kept() * row_bytes != 0) {
        parallel_for(0, offsets_.size() - 1, run,
                     std::max<std::size_t>(grain_elements / chunk_elements / row_bytes, 1));
    }
}

}  // namespace rwflow::detail::arrays
