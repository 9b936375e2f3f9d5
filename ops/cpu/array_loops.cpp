// Highway compiles this file once for each instruction set. Arithmetic and folds use its vectors. Loops that change
// the width of an element are left to the compiler, which vectorises them for the same instruction set.
#include "ops/cpu/array_loops.hpp"

#include <algorithm>
#include <cstring>

// That leaves AVX-512, AVX2 and the baseline on x86. Each one more costs compile time, and gains little.
#define HWY_DISABLED_TARGETS \
    (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/array_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rwflow::detail::arrays::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class F, class... Others>
constexpr bool is_one_of = (std::is_same_v<F, Others> || ...);

// Highway has no integer division, and does not multiply bytes.
template <class F, class T>
constexpr bool has_vectors = is_one_of<F, Add, Subtract, Maximum, Minimum> ||
                             (std::is_same_v<F, Multiply> && sizeof(T) > 1) ||
                             (std::is_same_v<F, Divide> && std::is_floating_point_v<T>);

template <class F, class V>
HWY_INLINE V apply_vectors(V a, V b) {
    if constexpr (std::is_same_v<F, Add>) {
        return hn::Add(a, b);
    } else if constexpr (std::is_same_v<F, Subtract>) {
        return hn::Sub(a, b);
    } else if constexpr (std::is_same_v<F, Multiply>) {
        return hn::Mul(a, b);
    } else if constexpr (std::is_same_v<F, Divide>) {
        return hn::Div(a, b);
    } else if constexpr (std::is_integral_v<hn::TFromV<V>>) {
        return std::is_same_v<F, Maximum> ? hn::Max(a, b) : hn::Min(a, b);
    } else {  // What Highway's own make of NaN depends on the processor.
        return hn::IfThenElse(hn::Or(std::is_same_v<F, Maximum> ? hn::Gt(a, b) : hn::Lt(a, b), hn::IsNaN(a)), a, b);
    }
}

template <class F, class T, bool StepA, bool StepB>
void map_row(const void* from_a, const void* from_b, void* to, std::size_t count) {
    const T* a = static_cast<const T*>(from_a);
    const T* b = static_cast<const T*>(from_b);
    const T first_a = *a;
    const T first_b = *b;
    auto* out = static_cast<decltype(F::apply(first_a, first_b))*>(to);
    std::size_t index = 0;
    if constexpr (has_vectors<F, T>) {
        const hn::ScalableTag<T> tag;
        for (; index + hn::Lanes(tag) <= count; index += hn::Lanes(tag)) {
            hn::StoreU(apply_vectors<F>(StepA ? hn::LoadU(tag, a + index) : hn::Set(tag, first_a),
                                        StepB ? hn::LoadU(tag, b + index) : hn::Set(tag, first_b)),
                       tag, out + index);
        }
    }
    for (; index < count; ++index) {
        out[index] = F::apply(StepA ? a[index] : first_a, StepB ? b[index] : first_b);
    }
}

template <class T>
void copy_row(const void* from, const void* /*unused*/, void* to, std::size_t count) {
    std::memmove(to, from, count * sizeof(T));
}

template <class F, class T>
RowLoop row_loop_for(const Map& map) {
    const bool step_a = map.a.strides[0] != 0;
    if constexpr (std::is_same_v<F, Convert<T>>) {
        return step_a ? copy_row<T> : map_row<F, T, false, false>;
    } else if constexpr (std::is_same_v<F, Convert<bool>> && sizeof(T) == 1) {
        return step_a ? map_row<F, T, true, false> : map_row<F, T, false, false>;
    } else {
        if constexpr (!std::is_same_v<F, Convert<decltype(F::apply(T{}, T{}))>>) {
            if (map.b.strides[0] != 0) {
                return step_a ? map_row<F, T, true, true> : map_row<F, T, false, true>;
            }
        }
        return map_row<F, T, true, false>;  // If neither input steps, the row has one element.
    }
}

/// Columns of one block. The first row is whole, and there are `rows` whole ones.
template <class In>
struct Tile {
    const In* in;
    std::size_t columns;
    std::size_t width;
    std::size_t rows;
    std::size_t first_index;  // Along the reduced axis, of the block.
};

template <class F, class T>
void fold_with_vectors(const Tile<T>& tile, std::size_t columns, T* partials) {
    const hn::CappedTag<T, fold_lanes> tag;
    // Of long rows only a few are read at a time, which the prefetcher can follow.
    const std::size_t step = tile.width <= 4 * fold_lanes ? fold_depth : 8;
    for (std::size_t first = 1; first == 1 || first < tile.rows; first += step) {
        const T* before = first == 1 ? tile.in : partials;
        const std::size_t last = std::min(first + step, tile.rows);
        for (std::size_t column = 0; column < columns; column += hn::Lanes(tag)) {
            auto value = hn::LoadU(tag, before + column);
            for (std::size_t row = first; row < last; ++row) {
                value = apply_vectors<F>(value, hn::LoadU(tag, tile.in + row * tile.width + column));
            }
            hn::StoreU(value, tag, partials + column);
        }
    }
}

// Values and rows are kept apart here, so that the loop can be vectorised.
template <class T>
void find_in_columns(const Tile<T>& tile, const Fold& fold, typename Finding<T>::Partial* partials) {
    using Row = hwy::MakeUnsigned<T>;
    std::array<T, tile_columns> values;
    std::array<Row, tile_columns> rows;
    std::copy_n(tile.in, tile.columns, values.begin());
    std::fill_n(rows.begin(), tile.columns, 0);
    for (std::size_t row = 1; row < tile.rows; ++row) {
        for (std::size_t column = 0; column < tile.columns; ++column) {
            const T value = tile.in[row * tile.width + column];
            const bool better = Finding<T>::beats(value, values[column]);
            values[column] = better ? value : values[column];
            rows[column] = better ? static_cast<Row>(row) : rows[column];
        }
    }
    for (std::size_t column = 0; column < tile.columns; ++column) {
        const std::size_t lane = fold.lanes() == 1 ? 0 : fold.inner == 1 ? column : column / fold.inner;
        partials[column] = Finding<T>::start(values[column], tile.first_index + rows[column] * fold.lanes() + lane);
    }
}

template <class Reducer, class In>
void fold_tile(const Tile<In>& tile, const Fold& fold, typename Reducer::Partial* partials) {
    if constexpr (std::is_same_v<Reducer, Finding<In>>) {
        find_in_columns(tile, fold, partials);
    } else {
        std::size_t done = 0;
        if constexpr (std::is_same_v<In, typename Reducer::Partial> && has_vectors<typename Reducer::Function, In>) {
            done = tile.columns / fold_lanes * fold_lanes;
            fold_with_vectors<typename Reducer::Function>(tile, done, partials);
        }
        for (std::size_t column = done; column < tile.columns; ++column) {
            partials[column] = Reducer::start(tile.in[column], 0);
        }
        for (std::size_t row = 1; row < tile.rows && done < tile.columns; ++row) {
            for (std::size_t column = done; column < tile.columns; ++column) {
                partials[column] =
                    Reducer::join(partials[column], Reducer::start(tile.in[row * tile.width + column], 0));
            }
        }
    }
}

// Without a branch that depends on the order of the values.
template <class T>
std::size_t find_in_row(const T* in, std::size_t length) {
    T best = in[0];
    std::size_t found = 0;
    bool any_nan = is_nan(best);
    for (std::size_t index = 1; index < length; ++index) {
        found = std::max(found, index * (in[index] > best));
        best = std::max(best, in[index]);
        any_nan |= is_nan(in[index]);
    }
    return any_nan ? static_cast<std::size_t>(std::find_if(in, in + length, is_nan<T>) - in) : found;
}

// Each tile is one short row, which its last pass folds.
template <class Reducer, class In>
void fold_short_rows(const Fold& fold, std::size_t first, std::size_t last) {
    for (std::size_t row = first; row < last; ++row) {
        const In* in = static_cast<const In*>(fold.in) + row * fold.length;
        auto& out = static_cast<typename Reducer::Out*>(fold.out)[row];
        if constexpr (std::is_same_v<Reducer, Finding<In>>) {
            out = static_cast<std::int32_t>(find_in_row(in, fold.length));
        } else {
            auto value = Reducer::start(in[0], 0);
            for (std::size_t index = 1; index < fold.length; ++index) {
                value = Reducer::join(value, Reducer::start(in[index], index));
            }
            out = Reducer::finish(value, fold);
        }
    }
}

template <class Reducer, class In>
void fold_tiles_with(const Fold& fold, std::size_t first, std::size_t last) {
    const FoldTiles tiles{fold};
    if (tiles.width == 1) {
        return fold_short_rows<Reducer, In>(fold, first, last);
    }
    const std::size_t block_length = fold.lanes() * fold_depth;
    const std::size_t out_length = fold.partials();
    std::array<typename Reducer::Partial, tile_columns> finals;
    for (std::size_t index = first; index < last; ++index) {
        const std::size_t outer = index / tiles.strips / tiles.blocks;
        const std::size_t block = index / tiles.strips % tiles.blocks;
        const std::size_t left = index % tiles.strips * tile_columns;
        const std::size_t start = block * block_length;
        const std::size_t count = std::min(block_length, fold.length - start) * fold.inner;
        const std::size_t width = std::min(tiles.width, count);
        const Tile<In> tile{static_cast<const In*>(fold.in) + (outer * fold.length + start) * fold.inner + left,
                            std::min(tile_columns, width - left), width, count / width, start};
        const std::size_t at = (outer * out_length + block * fold.lanes()) * fold.inner + left;
        auto* partials = fold.last() ? finals.data() : static_cast<typename Reducer::Partial*>(fold.out) + at;
        fold_tile<Reducer>(tile, fold, partials);
        // Only a block of several lanes can end inside a row, and such a block is one tile.
        for (std::size_t done = tile.rows * width, column = 0; done < count; ++done, ++column) {
            partials[column] =
                Reducer::join(partials[column], Reducer::start(tile.in[done], start + done / fold.inner));
        }
        for (std::size_t column = 0; fold.last() && column < tile.columns; ++column) {
            static_cast<typename Reducer::Out*>(fold.out)[at + column] = Reducer::finish(partials[column], fold);
        }
    }
}

template <class T, bool Normal>
HWY_FLATTEN void draw_with(const Draw& shared, std::size_t first, std::size_t last) {
    const Draw draw = shared;  // The stores cannot change a copy.
    constexpr std::size_t each = Drawn<T>{}.size();
    const std::size_t whole = std::min(last, draw.count / each);
    for (std::size_t position = first; position < whole; ++position) {
        const Drawn<T> values = draw_at<T, Normal>(draw, position);
        for (std::size_t index = 0; index < each; ++index) {
            static_cast<T*>(draw.out)[position * each + index] = values[index];
        }
    }
    if (whole < last) {
        store_drawn<T, Normal>(draw, whole);
    }
}

}  // namespace

RowLoop choose_row_loop(const Map& map) {
    return with_type(
        map.from, [&]<class T>(T) { return with_function(map, [&]<class F>(F) { return row_loop_for<F, T>(map); }); });
}

void fold_some(const Fold& fold, std::size_t first, std::size_t last) {
    with_reducer(fold, []<class Reducer, class In>(Reducer, In) { return &fold_tiles_with<Reducer, In>; })(fold, first,
                                                                                                           last);
}

void draw_some(const Draw& draw, std::size_t first, std::size_t last) {
    with_distribution(draw, [&]<class T, class Normal>(T, Normal) { draw_with<T, Normal::value>(draw, first, last); });
}

std::size_t count_set(const std::uint8_t* flags, std::size_t count) {
    const hn::ScalableTag<std::uint8_t> tag;
    std::size_t clear = 0;
    std::size_t index = 0;
    for (; index + hn::Lanes(tag) <= count; index += hn::Lanes(tag)) {
        clear += hn::CountTrue(tag, hn::Eq(hn::LoadU(tag, flags + index), hn::Zero(tag)));
    }
    return count - clear - static_cast<std::size_t>(std::count(flags + index, flags + count, 0));
}

}  // namespace rwflow::detail::arrays::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rwflow::detail::arrays {

HWY_EXPORT(choose_row_loop);
HWY_EXPORT(fold_some);
HWY_EXPORT(draw_some);
HWY_EXPORT(count_set);

RowLoop row_loop(const Map& map) { return HWY_DYNAMIC_DISPATCH(choose_row_loop)(map); }

void fold_tiles(const Fold& fold, std::size_t first, std::size_t last) {
    HWY_DYNAMIC_DISPATCH(fold_some)(fold, first, last);
}

void draw_positions(const Draw& draw, std::size_t first, std::size_t last) {
    HWY_DYNAMIC_DISPATCH(draw_some)(draw, first, last);
}

std::size_t count_flags(const std::uint8_t* flags, std::size_t count) {
    return HWY_DYNAMIC_DISPATCH(count_set)(flags, count);
}

}  // namespace rwflow::detail::arrays
#endif
