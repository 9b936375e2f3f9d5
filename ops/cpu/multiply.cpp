// Note [Products]
// The result is cut into blocks by its shape alone, and one thread computes a whole block. For float32 a block is
// one panel wide. Its depth goes by in slices: a slice of `b` is copied to where it stays in L1, and each tile of
// up to six rows is summed in registers, reading `a` where it lies. Meanwhile the tile prefetches its results and the
// operands that come next, since those of a training step were last written by another core or have left L2.
#include "ops/cpu/multiply.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <new>
#include <rwflow/parallel_for.hpp>
#include <vector>

#include "ops/cpu/blas.hpp"

// Tiles are arrays of vectors, which need a size that the compiler knows.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/multiply.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#ifndef RWFLOW_MULTIPLY_SHARED
#define RWFLOW_MULTIPLY_SHARED
namespace rwflow::ops::cpu {
namespace {

constexpr std::size_t line_bytes = 64;
constexpr std::size_t tile_rows = 6;
constexpr std::size_t max_panel_columns = 64;
/// A slice of the widest panel is 32 KiB.
constexpr std::size_t slice_depth = 128;
constexpr std::size_t max_block_rows = 40 * tile_rows;

/// A part of the result.
struct Block {
    std::size_t row;
    std::size_t column;
    std::size_t rows;
    std::size_t columns;
};

struct alignas(line_bytes) Workspace {
    std::array<float, slice_depth * max_panel_columns> slice;
    std::array<float, max_block_rows * max_panel_columns> sums;
};

/// Rows to prefetch. The address is a number because it may lie past the matrix.
struct Rows {
    std::uintptr_t address;
    std::size_t stride_bytes;
};

Rows rows_at(const float* matrix, std::size_t stride, std::size_t row, std::size_t column) noexcept {
    return {reinterpret_cast<std::uintptr_t>(matrix) + (row * stride + column) * sizeof(float), stride * sizeof(float)};
}

struct Tile {
    std::array<const float*, tile_rows> a;
    std::size_t a_step;  // From one element of a row of `a` to the next.
    const float* slice;
    std::size_t depth;
    float* sums;
    bool first_slice;
    // In each 16 steps, a line from each of 8 rows of `next_a` is fetched, and a panel's width from a row of the
    // others.
    Rows next_a;
    std::size_t next_a_advance_bytes;
    std::array<Rows, 2> next_panels;
    std::size_t written_panels;  // The first so many.
};

constexpr std::size_t ceil_div(std::size_t count, std::size_t size) noexcept { return (count + size - 1) / size; }

}  // namespace
}  // namespace rwflow::ops::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace rwflow::ops::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
constexpr std::size_t lanes = hn::MaxLanes(Floats{});
// A tile takes 6 * 4 + 5 of 32 registers, or 6 * 2 + 3 of 16.
constexpr std::size_t panel_vectors = HWY_ARCH_X86 && lanes < 16 ? 2 : 4;
constexpr std::size_t panel_columns = panel_vectors * lanes;

std::size_t panel_width() { return panel_columns; }

template <class D, class T>
HWY_INLINE void finish_lanes(D d, const T* sums, T* c, const Epilogue<T>& e, std::size_t at, std::size_t column) {
    auto value = hn::LoadU(d, sums);
    if (e.bias != nullptr) {
        value = hn::Add(value, hn::LoadU(d, e.bias + column));
    }
    if (e.relu) {
        value = hn::IfThenZeroElse(hn::Lt(value, hn::Zero(d)), value);
    }
    if (e.gate != nullptr) {
        value = hn::IfThenElseZero(hn::Gt(hn::LoadU(d, e.gate + at), hn::Zero(d)), value);
    }
    if (e.velocity != nullptr) {
        value = hn::MulAdd(hn::Set(d, e.momentum), hn::LoadU(d, e.velocity + at), value);
        value = hn::IfThenZeroElse(hn::Lt(hn::Abs(value), hn::Set(d, negligible<T>)), value);
        hn::StoreU(value, d, e.velocity + at);
        value = hn::NegMulAdd(hn::Set(d, e.learning_rate), value, hn::LoadU(d, c + at));
    }
    hn::StoreU(value, d, c + at);
}

// Calls `function(d, first)` for vectors that cover [first, count): whole ones, and then ever narrower ones.
template <class T, std::size_t Lanes = hn::MaxLanes(hn::ScalableTag<T>{}), class Function>
HWY_INLINE void for_each_vector(std::size_t first, std::size_t count, const Function& function) {
    for (; first + Lanes <= count; first += Lanes) {
        function(hn::CappedTag<T, Lanes>{}, first);
    }
    if constexpr (Lanes > 1) {
        if (first != count) {
            for_each_vector<T, Lanes / 2>(first, count, function);
        }
    }
}

// `sums` starts at the block; `c` and the epilogue start at the matrix.
template <class T>
void finish_block(const T* sums, std::size_t sums_stride, const Block& part, T* c, std::size_t c_stride,
                  const Epilogue<T>& epilogue) {
    const Epilogue<T> e = epilogue;  // Copies that the stores cannot change.
    const Block block = part;
    for (std::size_t row = 0; row < block.rows; ++row, sums += sums_stride) {
        const std::size_t start = (block.row + row) * c_stride + block.column;
        const auto finish = [&](auto d, std::size_t j)
                                HWY_ATTR { finish_lanes(d, sums + j, c, e, start + j, block.column + j); };
        if (block.columns == panel_columns) {
            for_each_vector<T>(0, panel_columns, finish);
        } else {
            for_each_vector<T>(0, block.columns, finish);
        }
    }
}

void finish_floats(const float* sums, std::size_t sums_stride, const Block& block, float* c, std::size_t c_stride,
                   const Epilogue<float>& epilogue) {
    finish_block(sums, sums_stride, block, c, c_stride, epilogue);
}
void finish_doubles(const double* sums, std::size_t sums_stride, const Block& block, double* c, std::size_t c_stride,
                    const Epilogue<double>& epilogue) {
    finish_block(sums, sums_stride, block, c, c_stride, epilogue);
}

// The rows of `slice` are `width` long, and end in zeros.
void copy_slice(const Factor<float>& b, std::size_t depth, std::size_t columns, std::size_t width,
                float* HWY_RESTRICT slice) {
    const Floats d;
    const float* HWY_RESTRICT source = b.data;
    const std::size_t stride = b.stride;
    if (columns != width) {
        for (std::size_t k = 0; k < depth; ++k) {
            hn::Store(hn::Zero(d), d, slice + (k + 1) * width - lanes);
        }
    }
    if (b.transposed) {
        for (std::size_t j = 0; j < columns; ++j) {
#pragma GCC unroll 4
            for (std::size_t k = 0; k < depth; ++k) {
                slice[k * width + j] = source[j * stride + k];
            }
        }
        return;
    }
    for (std::size_t k = 0; k < depth; ++k) {
        const auto copy = [&](auto part, std::size_t j) HWY_ATTR {
            hn::StoreU(hn::LoadU(part, source + k * stride + j), part, slice + k * width + j);
        };
        if (columns == panel_columns) {  // With a constant count, the loop is unrolled.
            for_each_vector<float>(0, panel_columns, copy);
        } else {
            for_each_vector<float>(0, columns, copy);
        }
    }
}

// A line that is only read goes to L2, and leaves L1 to the slice.
HWY_INLINE void prefetch(std::uintptr_t address, bool for_writing) {
    const auto* line = reinterpret_cast<const void*>(address);
    if (!for_writing) {
        __builtin_prefetch(line, 0, 2);
        return;
    }
#if HWY_ARCH_X86_64
    asm("prefetchw (%0)" : : "r"(line));  // Highway's targets lack the flag that makes the builtin give this.
#else
    __builtin_prefetch(line, 1);
#endif
}

template <std::size_t Height, std::size_t Vectors>
using Registers = hn::Vec<Floats>[Height][Vectors];  // NOLINT(*-c-arrays)

template <std::size_t Height, std::size_t Vectors>
HWY_INLINE void step(Registers<Height, Vectors>& sums, const std::array<const float*, tile_rows>& a, std::size_t at,
                     const float* slice) {
    const Floats d;
    hn::Vec<Floats> b[Vectors];  // NOLINT(*-c-arrays)
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v) {
        b[v] = hn::Load(d, slice + v * lanes);
    }
#pragma GCC unroll 6
    for (std::size_t row = 0; row < Height; ++row) {
        const auto factor = hn::Set(d, a[row][at]);
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Vectors; ++v) {
            sums[row][v] = hn::MulAdd(factor, b[v], sums[row][v]);
        }
    }
}

template <std::size_t Height, std::size_t Vectors>
void sum_tile(const Tile& tile) {
    constexpr std::size_t width = Vectors * lanes;
    const Floats d;
    Registers<Height, Vectors> sums;
#pragma GCC unroll 24
    for (std::size_t index = 0; index < Height * Vectors; ++index) {
        sums[index / Vectors][index % Vectors] = hn::Zero(d);
    }
    const std::array<const float*, tile_rows> a = tile.a;
    const float* slice = tile.slice;
    const std::size_t a_step = tile.a_step;
    std::size_t at = 0;
    for (std::size_t round = 0; round < tile.depth / 16; ++round) {
        std::uintptr_t next_a = tile.next_a.address + round * tile.next_a_advance_bytes;
#pragma GCC unroll 1
        for (std::size_t half = 0; half < 2; ++half) {
            const Rows& panel = tile.next_panels[half];
            const bool for_writing = half < tile.written_panels;
            const std::uintptr_t next_row = panel.address + round * panel.stride_bytes;
#pragma GCC unroll 1
            for (std::size_t line = 0; line < 4; ++line) {
                prefetch(next_a, false);
                next_a += tile.next_a.stride_bytes;
                step<Height, Vectors>(sums, a, at, slice);
                at += a_step;
                if (line * line_bytes < width * sizeof(float)) {
                    prefetch(next_row + line * line_bytes, for_writing);
                }
                step<Height, Vectors>(sums, a, at, slice + width);
                at += a_step;
                slice += 2 * width;
            }
        }
    }
#pragma GCC unroll 1
    for (std::size_t left = tile.depth % 16; left != 0; --left, at += a_step, slice += width) {
        step<Height, Vectors>(sums, a, at, slice);
    }
    float* out = tile.sums;
    if (!tile.first_slice) {
#pragma GCC unroll 24
        for (std::size_t index = 0; index < Height * Vectors; ++index) {
            auto& sum = sums[index / Vectors][index % Vectors];
            sum = hn::Add(sum, hn::Load(d, out + index * lanes));
        }
    }
#pragma GCC unroll 24
    for (std::size_t index = 0; index < Height * Vectors; ++index) {
        hn::Store(sums[index / Vectors][index % Vectors], d, out + index * lanes);
    }
}

// By the number of rows, in pairs.
using TileKernels = std::array<void (*)(const Tile&), tile_rows / 2>;

template <std::size_t Vectors = panel_vectors>
TileKernels kernels_for(std::size_t vectors) {
    if constexpr (Vectors > 1) {
        if (vectors < Vectors) {
            return kernels_for<Vectors - 1>(vectors);
        }
    }
    return {sum_tile<2, Vectors>, sum_tile<4, Vectors>, sum_tile<6, Vectors>};
}

// Points `tile` at its rows of `a`, and at those that follow.
HWY_INLINE void aim_at_a(Tile& tile, const Factor<float>& a, const Block& block, std::size_t row, std::size_t k) {
    const std::size_t last = block.row + block.rows - 1;
    for (std::size_t i = 0; i < tile_rows; ++i) {
        tile.a[i] = a.from(std::min(row + i, last), k).data;  // A row too many is summed, but not stored.
    }
    const bool wraps = row + tile_rows > last;
    const std::size_t next_row = wraps ? block.row : row + tile_rows;
    const std::size_t next_k = wraps ? k + slice_depth : k;
    if (a.transposed) {
        // A line serves more than two tiles, so each fetches half of the next lines.
        const std::size_t half = row / tile_rows % 2 * slice_depth / 2;
        tile.next_a = rows_at(a.data, a.stride, k + half, row + 2 * line_bytes / sizeof(float));
        tile.next_a_advance_bytes = 8 * tile.next_a.stride_bytes;
    } else {
        tile.next_a = rows_at(a.data, a.stride, next_row, next_k);
        tile.next_a_advance_bytes = line_bytes;
    }
}

HWY_INLINE void aim_at_results(Tile& tile, const Product<float>& p, const Epilogue<float>& e, const Block& part) {
    const bool gated = e.velocity == nullptr && e.gate != nullptr;
    const float* other = gated ? e.gate : e.velocity != nullptr ? e.velocity : p.c;
    tile.next_panels[0] = rows_at(p.c, p.c_stride, part.row, part.column);
    tile.next_panels[1] = rows_at(other, p.c_stride, part.row, part.column);
    tile.written_panels = gated ? 1 : 2;
}

// Each of the first tiles of a block fetches 16 rows of the slice that starts at `k`. The rest ask for a warm line.
HWY_INLINE void aim_at_slice(Tile& tile, const Factor<float>& b, std::size_t k, std::size_t column, std::size_t index) {
    const bool wanted = index * 16 < slice_depth && !b.transposed;
    for (std::size_t half = 0; half < 2; ++half) {
        tile.next_panels[half] =
            wanted ? rows_at(b.data, b.stride, k + index * 16 + half * 8, column) : rows_at(tile.slice, 0, 0, 0);
    }
    tile.written_panels = 0;
}

void multiply_block(const Product<float>& p, const Epilogue<float>& e, const Block& block, Workspace& workspace) {
    const std::size_t vectors = ceil_div(block.columns, lanes);
    const std::size_t width = vectors * lanes;
    const TileKernels kernels = kernels_for(vectors);
    Tile tile{};
    tile.a_step = p.a.transposed ? p.a.stride : 1;
    tile.slice = workspace.slice.data();
    for (std::size_t k = 0; k < p.depth; k += slice_depth) {
        tile.depth = std::min(slice_depth, p.depth - k);
        tile.first_slice = k == 0;
        const bool last_slice = k + tile.depth == p.depth;
        copy_slice(p.b.from(k, block.column), tile.depth, block.columns, width, workspace.slice.data());
        for (std::size_t done = 0; done < block.rows; done += tile_rows) {
            const Block part{block.row + done, block.column, std::min(tile_rows, block.rows - done), block.columns};
            aim_at_a(tile, p.a, block, part.row, k);
            if (last_slice) {
                aim_at_results(tile, p, e, part);
            } else {
                aim_at_slice(tile, p.b, k + slice_depth, block.column, done / tile_rows);
            }
            tile.sums = workspace.sums.data() + (tile.first_slice && last_slice ? 0 : done * width);
            kernels[(part.rows - 1) / 2](tile);
            if (last_slice) {
                finish_block(tile.sums, width, part, p.c, p.c_stride, e);
            }
        }
    }
}

}  // namespace
}  // namespace rwflow::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rwflow::ops::cpu {
namespace {

HWY_EXPORT(panel_width);
HWY_EXPORT(multiply_block);
HWY_EXPORT(finish_floats);
HWY_EXPORT(finish_doubles);

/// Less work than this, in multiplications, is not worth handing to another worker.
constexpr std::size_t min_shared_work = 1 << 17;
/// In a lower block, copying the slices of `b` takes too much of the time.
constexpr std::size_t min_block_rows = 64;
/// Blocks shrink until there are this many, which keeps the workers evenly busy.
constexpr std::size_t wanted_blocks = 8;

/// Where in `count` blocks a worker starts: at 0, 1/2, 1/4, 3/4 and so on.
std::size_t home_block(int worker, std::size_t count) {
    std::size_t home = 0;
    for (; worker != 0; worker /= 2) {
        count /= 2;
        home += worker % 2 * count;
    }
    return home;
}

/// Calls `work(block, scratch)` for blocks of at most `height` by `width`. A worker starts at the same place in each
/// product, whichever leads the loop, and so finds its columns of a layer's weights in its own cache.
template <class T, class Work>
void for_each_block(Context& context, const Product<T>& p, std::size_t height, std::size_t width,
                    std::size_t scratch_bytes, Work&& work) {
    const std::size_t down = ceil_div(p.rows, height);
    const std::size_t count = down * ceil_div(p.columns, width);
    const std::size_t block_work = std::min(height, p.rows) * std::min(width, p.columns) * (p.depth + 1);
    const std::size_t shares = ceil_div(count, ceil_div(min_shared_work, block_work));
    // Relaxed: these only deal the blocks out. The end of the loop orders what was written.
    std::vector<std::atomic<bool>> taken(count);
    std::atomic<bool> all_taken{false};
    parallel_for(0, shares, [&](std::size_t /*first*/, std::size_t /*last*/) {
        std::byte* scratch = scratch_bytes != 0 ? context.scratch(scratch_bytes).data() : nullptr;
        const std::size_t home = home_block(context.worker(), count);
        for (std::size_t turn = 0; turn < count && !all_taken.load(std::memory_order_relaxed); ++turn) {
            const std::size_t index = (home + turn) % count;
            if (!taken[index].load(std::memory_order_relaxed) &&
                !taken[index].exchange(true, std::memory_order_relaxed)) {
                const std::size_t row = index % down * height;
                const std::size_t column = index / down * width;
                work(Block{row, column, std::min(height, p.rows - row), std::min(width, p.columns - column)}, scratch);
            }
        }
        all_taken.store(true, std::memory_order_relaxed);
    });
}

std::size_t block_height(std::size_t rows, std::size_t blocks_across, std::size_t most) {
    const std::size_t down =
        std::max(ceil_div(rows, most), std::min(ceil_div(wanted_blocks, blocks_across), rows / min_block_rows));
    return ceil_div(ceil_div(rows, down), 2) * 2;
}

void finish_part(const float* sums, std::size_t stride, const Block& block, float* c, std::size_t c_stride,
                 const Epilogue<float>& epilogue) {
    HWY_DYNAMIC_DISPATCH(finish_floats)(sums, stride, block, c, c_stride, epilogue);
}
void finish_part(const double* sums, std::size_t stride, const Block& block, double* c, std::size_t c_stride,
                 const Epilogue<double>& epilogue) {
    HWY_DYNAMIC_DISPATCH(finish_doubles)(sums, stride, block, c, c_stride, epilogue);
}

template <class T>
void multiply_with_blas(Context& context, const Product<T>& p, const Epilogue<T>& epilogue) {
    constexpr std::size_t width = 256;
    const std::size_t height = block_height(p.rows, ceil_div(p.columns, width), 512);
    const std::size_t gradient_bytes = epilogue.velocity != nullptr ? height * width * sizeof(T) : 0;
    for_each_block(context, p, height, width, gradient_bytes, [&](const Block& block, std::byte* gradient) {
        Product<T> part{block.rows, block.columns, p.depth, p.a, p.b, p.c + block.row * p.c_stride + block.column,
                        p.c_stride};
        if (p.depth != 0) {
            part.a = p.a.from(block.row, 0);
            part.b = p.b.from(0, block.column);
        }
        if (gradient != nullptr) {
            part.c = reinterpret_cast<T*>(gradient);
            part.c_stride = block.columns;
        }
        blas_multiply(part);
        if (!epilogue.empty()) {
            finish_part(part.c, part.c_stride, block, p.c, p.c_stride, epilogue);
        }
    });
}

template <class T>
void finish_all(Context& context, const T* sums, std::size_t rows, std::size_t columns, T* c,
                const Epilogue<T>& epilogue) {
    if (rows == 0 || columns == 0) {
        return;
    }
    constexpr std::size_t block_elements = 1 << 15;
    const Product<T> whole{.rows = rows, .columns = columns, .depth = min_shared_work / block_elements};
    for_each_block(context, whole, ceil_div(block_elements, columns), block_elements, 0,
                   [&](const Block& block, std::byte* /*scratch*/) {
                       finish_part(sums + block.row * columns + block.column, columns, block, c, columns, epilogue);
                   });
}

}  // namespace

void multiply(Context& context, const Product<float>& product, const Epilogue<float>& epilogue) {
    if (product.rows == 0 || product.columns == 0) {
        return;
    }
    if (product.depth == 0) {
        multiply_with_blas(context, product, epilogue);
        return;
    }
    const std::size_t width = HWY_DYNAMIC_DISPATCH(panel_width)();
    const std::size_t height = block_height(product.rows, ceil_div(product.columns, width), max_block_rows);
    for_each_block(context, product, height, width, sizeof(Workspace), [&](const Block& block, std::byte* scratch) {
        HWY_DYNAMIC_DISPATCH(multiply_block)(product, epilogue, block, *new (scratch) Workspace);
    });
}

void multiply(Context& context, const Product<double>& product, const Epilogue<double>& epilogue) {
    if (product.rows != 0 && product.columns != 0) {
        multiply_with_blas(context, product, epilogue);
    }
}

void finish(Context& context, const float* sums, std::size_t rows, std::size_t columns, float* c,
            const Epilogue<float>& epilogue) {
    finish_all(context, sums, rows, columns, c, epilogue);
}
void finish(Context& context, const double* sums, std::size_t rows, std::size_t columns, double* c,
            const Epilogue<double>& epilogue) {
    finish_all(context, sums, rows, columns, c, epilogue);
}

}  // namespace rwflow::ops::cpu
#endif
