// The inner loops of the array kernels, for the widest vectors that the processor has.
#pragma once

#include "ops/array/fold.hpp"
#include "ops/array/map.hpp"
#include "ops/random/draw.hpp"

namespace rwflow::detail::arrays {

/// `count` adjacent elements along the innermost axis of a map. An input whose stride is 0 there gives one element.
using RowLoop = void (*)(const void* a, const void* b, void* out, std::size_t count);
RowLoop row_loop(const Map& map);

/// A pass is cut into tiles: for each outer index, each block, and each `tile_columns` of its lanes' elements.
inline constexpr std::size_t tile_columns = 1024;

struct FoldTiles {
    explicit FoldTiles(const Fold& fold) noexcept
        : width{fold.lanes() * fold.inner},
          strips{(width + tile_columns - 1) / tile_columns},
          blocks{(fold.partials() + fold.lanes() - 1) / fold.lanes()} {}

    std::size_t width;  // A block is up to `fold_depth` rows of so many elements, and each column is folded.
    std::size_t strips;
    std::size_t blocks;
};

void fold_tiles(const Fold& fold, std::size_t first, std::size_t last);
void draw_positions(const Draw& draw, std::size_t first, std::size_t last);
std::size_t count_flags(const std::uint8_t* flags, std::size_t count);

}  // namespace rwflow::detail::arrays
