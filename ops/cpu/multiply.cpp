// Note [Products]
// The result is cut into blocks by its shape alone, and one thread computes a whole block. For float32 a block is
// one panel wide. Its depth goes by in slices: a slice of `b` is copied to where it stays in L1, and each tile of
// up to six rows is summed in registers, reading `a` where it lies. Meanwhile the tile prefetches what comes next,
// since the operands of a training step were last written by another core or have left L2.
#include "ops/cpu/multiply.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <rwflow/parallel_for.hpp>

#include "ops/cpu/blas.hpp"

// Tiles are arrays of vectors, which need a size that the compiler knows.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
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

// `sums` starts at the block; `c` and the epilogue start at the matrix.
template <class T>
void finish_block(const T* sums, std::size_t sums_stride, const Block& part, T* c, std::size_t c_stride,
                  const Epilogue<T>& epilogue) {
    const hn::ScalableTag<T> wide;
    const hn::CappedTag<T, 1> one;
    const Epilogue<T> e = epilogue;  // Copies that the stores cannot change.
    const Block block = part;
    for (std::size_t row = 0; row < block.rows; ++row, sums += sums_stride) {
        const std::size_t start = (block.row + row) * c_stride + block.column;
        std::size_t j = 0;
        for (; j + hn::Lanes(wide) <= block.columns; j += hn::Lanes(wide)) {
            finish_lanes(wide, sums + j, c, e, start + j, block.column + j);
        }
        for (; j < block.columns; ++j) {
            finish_lanes(one, sums + j, c, e, start + j, block.column + j);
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
    std::size_t j = 0;
    if (!b.transposed) {
        j = columns / lanes * lanes;
        for (std::size_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
            for (std::size_t v = 0; v < panel_vectors; ++v) {
                if (v * lanes < j) {
                    hn::Store(hn::LoadU(d, source + k * stride + v * lanes), d, slice + k * width + v * lanes);
                }
            }
        }
    }
    const std::size_t k_step = b.transposed ? 1 : stride;
    for (; j < columns; ++j) {
        const float* column = source + (b.transposed ? j * stride : j);
#pragma GCC unroll 4
        for (std::size_t k = 0; k < depth; ++k) {
            slice[k * width + j] = column[k * k_step];
        }
    }
}

HWY_INLINE void prefetch_to_l2(std::uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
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
        for (const Rows& panel : tile.next_panels) {
            const std::uintptr_t next_row = panel.address + round * panel.stride_bytes;
#pragma GCC unroll 1
            for (std::size_t line = 0; line < 4; ++line) {
                prefetch_to_l2(next_a);
                next_a += tile.next_a.stride_bytes;
                step<Height, Vectors>(sums, a, at, slice);
                at += a_step;
                if (line * line_bytes < width * sizeof(float)) {
                    prefetch_to_l2(next_row + line * line_bytes);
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
                const float* other = e.velocity != nullptr ? e.velocity : e.gate != nullptr ? e.gate : p.c;
                tile.next_panels = {rows_at(p.c, p.c_stride, part.row + tile_rows, part.column),
                                    rows_at(other, p.c_stride, part.row + tile_rows, part.column)};
            } else if (const std::size_t ahead = done / tile_rows * 16; ahead < slice_depth && !p.b.transposed) {
                tile.next_panels = {rows_at(p.b.data, p.b.stride, k + slice_depth + ahead, part.column),
                                    rows_at(p.b.data, p.b.stride, k + slice_depth + ahead + 8, part.column)};
            } else {
                tile.next_panels.fill(rows_at(tile.slice, 0, 0, 0));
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
/// Blocks shrink until there are this many, which keeps the workers evenly busy.
constexpr std::size_t wanted_blocks = 8;

/// Calls `work` for blocks of at most `height` by `width`.
template <class T, class Work>
void for_each_block(const Product<T>& p, std::size_t height, std::size_t width, Work&& work) {
    const std::size_t down = ceil_div(p.rows, height);
    const std::size_t across = ceil_div(p.columns, width);
    const std::size_t block_work = std::min(height, p.rows) * std::min(width, p.columns) * (p.depth + 1);
    parallel_for(
        0, down * across,
        [&](std::size_t index) {
            const std::size_t row = index % down * height;
            const std::size_t column = index / down * width;
            work(Block{row, column, std::min(height, p.rows - row), std::min(width, p.columns - column)});
        },
        ceil_div(min_shared_work, block_work));
}

std::size_t block_height(std::size_t rows, std::size_t blocks_across, std::size_t least, std::size_t most) {
    const std::size_t down =
        std::max(ceil_div(rows, most), std::min(ceil_div(wanted_blocks, blocks_across), rows / least));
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
void multiply_with_blas(const Product<T>& p, const Epilogue<T>& epilogue) {
    constexpr std::size_t width = 256;
    const std::size_t height = block_height(p.rows, ceil_div(p.columns, width), 64, 512);
    for_each_block(p, height, width, [&](const Block& block) {
        Product<T> part{block.rows, block.columns, p.depth, p.a, p.b, p.c + block.row * p.c_stride + block.column,
                        p.c_stride};
        if (p.depth != 0) {
            part.a = p.a.from(block.row, 0);
            part.b = p.b.from(0, block.column);
        }
        std::unique_ptr<T[]> gradient;  // NOLINT(*-c-arrays)
        if (epilogue.velocity != nullptr) {
            gradient = std::make_unique_for_overwrite<T[]>(block.rows * block.columns);  // NOLINT(*-c-arrays)
            part.c = gradient.get();
            part.c_stride = block.columns;
        }
        blas_multiply(part);
        if (gradient || epilogue.bias != nullptr || epilogue.relu || epilogue.gate != nullptr) {
            finish_part(part.c, part.c_stride, block, p.c, p.c_stride, epilogue);
        }
    });
}

template <class T>
void finish_all(const T* sums, std::size_t rows, std::size_t columns, T* c, const Epilogue<T>& epilogue) {
    if (rows == 0 || columns == 0) {
        return;
    }
    constexpr std::size_t block_elements = 1 << 15;
    const Product<T> whole{.rows = rows, .columns = columns, .depth = min_shared_work / block_elements};
    for_each_block(whole, ceil_div(block_elements, columns), block_elements, [&](const Block& block) {
        finish_part(sums + block.row * columns + block.column, columns, block, c, columns, epilogue);
    });
}

}  // namespace

void multiply(const Product<float>& product, const Epilogue<float>& epilogue) {
    if (product.rows == 0 || product.columns == 0) {
        return;
    }
    if (product.depth == 0) {
        multiply_with_blas(product, epilogue);
        return;
    }
    const std::size_t width = HWY_DYNAMIC_DISPATCH(panel_width)();
    const std::size_t height = block_height(product.rows, ceil_div(product.columns, width), 64, max_block_rows);
    for_each_block(product, height, width, [&](const Block& block) {
        // Not on the stack, which `Options::stack_bytes` may have made small.
        thread_local const auto workspace = std::make_unique<Workspace>();
        HWY_DYNAMIC_DISPATCH(multiply_block)(product, epilogue, block, *workspace);
    });
}

void multiply(const Product<double>& product, const Epilogue<double>& epilogue) {
    if (product.rows != 0 && product.columns != 0) {
        multiply_with_blas(product, epilogue);
    }
}

void finish(const float* sums, std::size_t rows, std::size_t columns, float* c, const Epilogue<float>& epilogue) {
    finish_all(sums, rows, columns, c, epilogue);
}
void finish(const double* sums, std::size_t rows, std::size_t columns, double* c, const Epilogue<double>& epilogue) {
    finish_all(sums, rows, columns, c, epilogue);
}

}  // namespace rwflow::ops::cpu
#endif
