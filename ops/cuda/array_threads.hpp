// What each thread of the array kernels does. Threads of one launch share nothing that they write, so the tests'
// twins run this same code, one thread after another.
#pragma once

#include "ops/array/fold.hpp"
#include "ops/array/map.hpp"
#include "ops/random/draw.hpp"

namespace rwflow::detail::arrays {

/// A thread takes the items `index`, `index + count`, and so on.
struct GridThread {
    std::size_t index;
    std::size_t count;
};

RWFLOW_HOST_DEVICE inline std::size_t items(const Map& map) { return map.count; }

RWFLOW_HOST_DEVICE inline void run_thread(const Map& map, GridThread thread) {
    with_type(map.from, [&](auto type) {
        using T = decltype(type);
        with_function(map, [&](auto function) {
            using F = decltype(function);
            const auto load = [](const MapInput& input, std::ptrdiff_t offset) {
                return input.elements != nullptr ? static_cast<const T*>(input.elements)[offset]
                                                 : static_cast<T>(input.number);
            };
            for (std::size_t item = thread.index; item < map.count; item += thread.count) {
                std::ptrdiff_t a = 0;
                std::ptrdiff_t b = 0;
                std::ptrdiff_t out = 0;
                std::size_t rest = item;
                for (std::size_t axis = 0; axis < map.rank; ++axis) {
                    const std::size_t outer = axis + 1 < map.rank ? rest / map.extents[axis] : 0;
                    const auto position = static_cast<std::ptrdiff_t>(rest - outer * map.extents[axis]);
                    a += position * map.a.strides[axis];
                    b += position * map.b.strides[axis];
                    out += position * map.out_strides[axis];
                    rest = outer;
                }
                auto value = F::apply(load(map.a, a), load(map.b, b));
                static_cast<decltype(value)*>(map.out)[out] = value;
            }
        });
    });
}

RWFLOW_HOST_DEVICE inline std::size_t items(const Fold& fold) { return fold.outer * fold.partials() * fold.inner; }

// Neighbouring threads take neighbouring lanes, and so read neighbouring elements.
RWFLOW_HOST_DEVICE inline void run_thread(const Fold& fold, GridThread thread) {
    with_reducer(fold, [&](auto reducer, auto type) {
        using Reducer = decltype(reducer);
        const std::size_t lanes = fold.lanes();
        const std::size_t partials = fold.partials();
        for (std::size_t item = thread.index; item < items(fold); item += thread.count) {
            const std::size_t partial = item / fold.inner % partials;
            const auto* in = static_cast<const decltype(type)*>(fold.in) +
                             item / fold.inner / partials * fold.length * fold.inner + item % fold.inner;
            std::size_t index = partial / lanes * lanes * fold_depth + partial % lanes;
            auto value = Reducer::start(in[index * fold.inner], index);
            for (std::size_t step = 1; step < fold_depth && index + lanes < fold.length; ++step) {
                index += lanes;
                value = Reducer::join(value, Reducer::start(in[index * fold.inner], index));
            }
            if (fold.last()) {
                static_cast<typename Reducer::Out*>(fold.out)[item] = Reducer::finish(value, fold);
            } else {
                static_cast<typename Reducer::Partial*>(fold.out)[item] = value;
            }
        }
    });
}

RWFLOW_HOST_DEVICE inline std::size_t items(const Draw& draw) { return draw.positions(); }

RWFLOW_HOST_DEVICE inline void run_thread(const Draw& draw, GridThread thread) {
    with_distribution(draw, [&](auto type, auto normal) {
        for (std::size_t item = thread.index; item < items(draw); item += thread.count) {
            store_drawn<decltype(type), decltype(normal)::value>(draw, item);
        }
    });
}

// Note [Scanning a mask]
// `PackMask` makes a word of bits from each 32 flags, and counts them. `SumCounts` adds up each 32 counts, level
// by level, until one is left: the total. `SpreadOffsets` goes back down, and replaces each count by the sum of
// those before it. A kept row then goes to its word's offset plus the bits below its own, which `Compact` finds
// for all rows at once.
inline constexpr std::size_t scan_radix = 32;

RWFLOW_HOST_DEVICE inline std::size_t scan_groups(std::size_t count) { return (count + scan_radix - 1) / scan_radix; }

RWFLOW_HOST_DEVICE inline int count_bits(std::uint32_t word) {
#ifdef __CUDA_ARCH__
    return __popc(word);
#else
    return __builtin_popcount(word);
#endif
}

struct PackMask {
    const std::uint8_t* flags;
    std::size_t rows;
    std::uint32_t* bits;
    std::uint64_t* counts;
};

RWFLOW_HOST_DEVICE inline std::size_t items(const PackMask& pack) { return scan_groups(pack.rows); }

RWFLOW_HOST_DEVICE inline void run_thread(const PackMask& pack, GridThread thread) {
    for (std::size_t item = thread.index; item < items(pack); item += thread.count) {
        std::uint32_t word = 0;
        for (std::size_t bit = 0; bit < scan_radix && item * scan_radix + bit < pack.rows; ++bit) {
            word |= (pack.flags[item * scan_radix + bit] != 0 ? 1U : 0U) << bit;
        }
        pack.bits[item] = word;
        pack.counts[item] = count_bits(word);
    }
}

struct SumCounts {
    const std::uint64_t* counts;
    std::size_t count;
    std::uint64_t* sums;
};

RWFLOW_HOST_DEVICE inline std::size_t items(const SumCounts& level) { return scan_groups(level.count); }

RWFLOW_HOST_DEVICE inline void run_thread(const SumCounts& level, GridThread thread) {
    for (std::size_t item = thread.index; item < items(level); item += thread.count) {
        std::uint64_t sum = 0;
        for (std::size_t index = item * scan_radix; index < (item + 1) * scan_radix && index < level.count; ++index) {
            sum += level.counts[index];
        }
        level.sums[item] = sum;
    }
}

struct SpreadOffsets {
    std::uint64_t* counts;
    std::size_t count;
    const std::uint64_t* offsets;  // Of the level above; null at the top.
};

RWFLOW_HOST_DEVICE inline std::size_t items(const SpreadOffsets& level) { return scan_groups(level.count); }

RWFLOW_HOST_DEVICE inline void run_thread(const SpreadOffsets& level, GridThread thread) {
    for (std::size_t item = thread.index; item < items(level); item += thread.count) {
        std::uint64_t offset = level.offsets != nullptr ? level.offsets[item] : 0;
        for (std::size_t index = item * scan_radix; index < (item + 1) * scan_radix && index < level.count; ++index) {
            const std::uint64_t count = level.counts[index];
            level.counts[index] = offset;
            offset += count;
        }
    }
}

struct Compact {
    DType dtype;
    const void* in;
    std::size_t rows;
    std::size_t row_length;
    const std::uint32_t* bits;
    const std::uint64_t* offsets;
    void* out;
    std::size_t kept;
};

RWFLOW_HOST_DEVICE inline std::size_t items(const Compact& compact) { return compact.rows * compact.row_length; }

RWFLOW_HOST_DEVICE inline void run_thread(const Compact& compact, GridThread thread) {
    with_type(compact.dtype, [&](auto type) {
        using T = decltype(type);
        for (std::size_t item = thread.index; item < items(compact); item += thread.count) {
            const std::size_t row = item / compact.row_length;
            const std::uint32_t word = compact.bits[row / scan_radix];
            const std::uint32_t bit = 1U << row % scan_radix;
            if ((word & bit) != 0) {
                const std::size_t to = compact.offsets[row / scan_radix] + count_bits(word & (bit - 1));
                static_cast<T*>(compact.out)[to * compact.row_length + item % compact.row_length] =
                    static_cast<const T*>(compact.in)[item];
            }
        }
    });
}

}  // namespace rwflow::detail::arrays
