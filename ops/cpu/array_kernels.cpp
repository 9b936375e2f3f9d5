#include "ops/cpu/array_kernels.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <rwflow/parallel_for.hpp>
#include <utility>

#include "ops/cpu/array_loops.hpp"

namespace rwflow::detail::arrays {
namespace {

// Up to so many elements are not shared: they take about as long as a worker takes to wake.
constexpr std::size_t grain_elements = std::size_t{1} << 16;
// Ranges start at multiples of this, so that workers share no cache line.
constexpr std::size_t chunk_elements = 1024;
constexpr std::size_t grain_positions = 2048;
// A strided row is gathered in pieces of so many elements, which stay in the first cache.
constexpr std::size_t piece_elements = 256;

std::size_t chunks_of(std::size_t count) { return (count + chunk_elements - 1) / chunk_elements; }

/// An operand's element at some index of the map.
template <class Byte>
class Cursor {
public:
    Cursor(Byte* first, const ops::Strides& strides, DType dtype)
        : strides_{&strides}, element_bytes_{static_cast<std::ptrdiff_t>(ops::element_bytes(dtype))}, row_{first} {}

    void move(std::size_t axis, std::ptrdiff_t steps) { row_ += steps * (*strides_)[axis] * element_bytes_; }
    [[nodiscard]] Byte* at(std::size_t column) const {
        return row_ + static_cast<std::ptrdiff_t>(column) * (*strides_)[0] * element_bytes_;
    }

private:
    const ops::Strides* strides_;
    std::ptrdiff_t element_bytes_;
    Byte* row_;
};

/// The elements of an input. A number is kept here, as its type holds it.
class Source {
public:
    Source(const MapInput& input, DType dtype) : elements_{static_cast<const std::byte*>(input.elements)} {
        with_type(dtype, [&]<class T>(T) { new (number_.data()) T{static_cast<T>(input.number)}; });
    }

    [[nodiscard]] const std::byte* first() const { return elements_ != nullptr ? elements_ : number_.data(); }

private:
    alignas(double) std::array<std::byte, sizeof(double)> number_{};
    const std::byte* elements_;
};

template <class Loop>
void map_range(const Map& map, const Loop& loop, std::size_t first, std::size_t last) {
    const Source source_a{map.a, map.from};
    const Source source_b{map.b, map.from};
    Cursor a{source_a.first(), map.a.strides, map.from};
    Cursor b{source_b.first(), map.b.strides, map.from};
    Cursor out{static_cast<std::byte*>(map.out), map.out_strides, map.to};
    std::array<std::size_t, ops::Shape::max_rank> index{};
    const auto go_to = [&](std::size_t axis, std::size_t position) {
        const auto steps = static_cast<std::ptrdiff_t>(position - std::exchange(index[axis], position));
        a.move(axis, steps);
        b.move(axis, steps);
        out.move(axis, steps);
    };
    for (std::size_t axis = 1, rest = first / map.extents[0]; rest != 0; rest /= map.extents[axis++]) {
        go_to(axis, rest % map.extents[axis]);
    }
    for (std::size_t column = first % map.extents[0]; first < last; column = 0) {
        const std::size_t count = std::min(map.extents[0] - column, last - first);
        loop(a.at(column), b.at(column), out.at(column), count);
        first += count;
        // Whole rows along the second axis, without the bookkeeping below: they may be very short.
        for (std::size_t row = index[1]; ++row < map.extents[1] && last - first >= map.extents[0]; index[1] = row) {
            a.move(1, 1);
            b.move(1, 1);
            out.move(1, 1);
            loop(a.at(0), b.at(0), out.at(0), map.extents[0]);
            first += map.extents[0];
        }
        for (std::size_t axis = 1; axis < map.rank; ++axis) {
            go_to(axis, index[axis] + 1 < map.extents[axis] ? index[axis] + 1 : 0);
            if (index[axis] != 0) {
                break;
            }
        }
    }
}

void copy_strided(const std::byte* from, std::ptrdiff_t from_stride, std::byte* to, std::ptrdiff_t to_stride,
                  std::size_t count, DType dtype) {
    with_type(dtype, [&]<class T>(T) {
        constexpr auto size = static_cast<std::ptrdiff_t>(sizeof(T));
        for (std::ptrdiff_t index = 0; index < static_cast<std::ptrdiff_t>(count); ++index) {
            std::memcpy(to + index * to_stride * size, from + index * from_stride * size, sizeof(T));
        }
    });
}

/// Runs a `RowLoop` on rows that it cannot follow, by way of adjacent copies of their elements.
class GatheringLoop {
public:
    explicit GatheringLoop(const Map& map) : map_{&map} {
        Map gathered = map;
        gathered.a.strides[0] = gathers_a(map) ? 1 : map.a.strides[0];
        loop_ = row_loop(gathered);
    }

    static bool is_needed(const Map& map) { return gathers_a(map) || gathers_b(map) || map.out_strides[0] != 1; }

    void operator()(const std::byte* first_a, const std::byte* first_b, std::byte* first_out, std::size_t count) const {
        const Map& map = *map_;
        const Cursor a{first_a, map.a.strides, map.from};
        const Cursor b{first_b, map.b.strides, map.from};
        const Cursor out{first_out, map.out_strides, map.to};
        const bool scatters = map.out_strides[0] != 1;
        using Piece = std::array<std::byte, piece_elements * sizeof(double)>;
        alignas(64) std::array<Piece, 3> pieces;
        for (std::size_t done = 0; done < count; done += piece_elements) {
            const std::size_t length = std::min(piece_elements, count - done);
            const auto gather = [&](const std::byte* from, const MapInput& input, Piece& piece) -> const std::byte* {
                copy_strided(from, input.strides[0], piece.data(), 1, length, map.from);
                return piece.data();
            };
            loop_(gathers_a(map) ? gather(a.at(done), map.a, pieces[0]) : a.at(done),
                  gathers_b(map) ? gather(b.at(done), map.b, pieces[1]) : b.at(done),
                  scatters ? pieces[2].data() : out.at(done), length);
            if (scatters) {
                copy_strided(pieces[2].data(), 1, out.at(done), map.out_strides[0], length, map.to);
            }
        }
    }

private:
    // Of the loops in which neither input steps, only those that fill exist.
    static bool gathers_a(const Map& map) {
        const bool fills = map.function == Function::convert && map.from == map.to;
        return map.a.strides[0] == 0 ? map.b.strides[0] == 0 && !fills && map.extents[0] != 1 : map.a.strides[0] != 1;
    }
    static bool gathers_b(const Map& map) { return map.b.strides[0] != 0 && map.b.strides[0] != 1; }

    const Map* map_;
    RowLoop loop_ = nullptr;
};

template <class Loop>
void map_in_chunks(const Map& map, const Loop& loop) {
    const auto run = [&](std::size_t first, std::size_t last) {
        map_range(map, loop, first * chunk_elements, std::min(last * chunk_elements, map.count));
    };
    parallel_for(0, chunks_of(map.count), run, grain_elements / chunk_elements);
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
    if (map.count != 0) {
        GatheringLoop::is_needed(map) ? map_in_chunks(map, GatheringLoop{map}) : map_in_chunks(map, row_loop(map));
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
