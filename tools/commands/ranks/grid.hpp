// Who owns each tile: the two-dimensional block-cyclic distribution.
#pragma once

namespace rwflow::ranks {

/// As square as the number of ranks allows, and otherwise wider: a Cholesky's columns have the more even work.
struct Grid {
    explicit Grid(int ranks) noexcept {
        for (int divisor = 1; divisor * divisor <= ranks; ++divisor) {
            rows = ranks % divisor == 0 ? divisor : rows;
        }
        columns = ranks / rows;
    }

    [[nodiscard]] int owner(int row, int column) const noexcept { return row % rows * columns + column % columns; }

    int rows = 1;
    int columns = 1;
};

}  // namespace rwflow::ranks
