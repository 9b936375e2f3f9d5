// The Cholesky factorisation A = L Lᵀ of a symmetric positive definite matrix, one tile at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tools/commands/run/workflow.hpp"

namespace rwflow::workloads {

/// How many threads each later call of OpenBLAS uses, in the whole process.
void set_openblas_threads(int count) noexcept;

/// Ends the threads that OpenBLAS starts when it is loaded. They spin for some 70 ms, which takes cores
/// from a run that starts at once. No thread may be inside OpenBLAS; it starts them again if it needs them.
void stop_openblas_threads() noexcept;

class Cholesky {
public:
    enum class Kernel { potrf, trsm, syrk, gemm };
    /// A task changes the tile `target` (`height` x `width`). gemm subtracts `left` times the transpose of `right`,
    /// which have `depth` columns; for syrk they are one tile. trsm solves with `right`.
    struct Call {
        Kernel kernel;
        Index target, left, right;
        int height, width, depth;
        int stride;
    };

    /// Both orders apply the same updates to each tile in turn, and so give the same bits.
    enum class Order {
        right_looking,  ///< Each finished column is applied at once to all that follow.
        left_looking,   ///< Each tile takes all its updates in a row.
    };

    /// Generates the matrix, which depends only on `size`. The tasks are right-looking.
    /// Without `with_matrix` it holds no elements, for a run that keeps them elsewhere.
    Cholesky(int size, int tile_size, bool with_matrix = true);

    /// Numbers the tasks afresh.
    void reorder(Order order) { reorder_in_blocks(order == Order::left_looking ? 1 : tiles_per_side_); }
    /// Left-looking among square blocks of that many tiles a side, and right-looking inside each.
    void reorder_in_blocks(int side);
    [[nodiscard]] Index task_count() const noexcept { return static_cast<Index>(steps_.size()); }

    /// One task for each kernel call, in the order of the plain loop. The files are the tiles, and a
    /// task's time is its share of the floating-point operations.
    [[nodiscard]] Workflow workflow() const;
    /// Calls OpenBLAS for that task. Tasks that the workflow does not order may run at once.
    /// @throws std::runtime_error  if a diagonal tile is not positive definite.
    void perform(Index task);

    /// For a run that keeps the tiles elsewhere. They are numbered as the workflow's files.
    [[nodiscard]] Call call(Index task) const noexcept;
    static void perform(const Call& call, const double* left, const double* right, double* target);
    [[nodiscard]] Index tile_count() const noexcept;
    [[nodiscard]] int tiles_per_side() const noexcept { return tiles_per_side_; }
    /// One tile of the matrix before its factorisation. The rest of `elements` becomes 0.
    void generate(int row, int column, std::span<double> elements) const noexcept;
    [[nodiscard]] int tile_size() const noexcept { return tile_size_; }
    [[nodiscard]] std::span<double> elements_of(Index tile) const noexcept;
    /// Of all tiles.
    [[nodiscard]] std::span<double> elements() const noexcept;

    /// Calls `visit` with the elements of a tile that is kept elsewhere.
    using TileReader = std::function<void(Index tile, const std::function<void(const double* elements)>& visit)>;

    [[nodiscard]] double flop() const noexcept;
    /// ‖Ax − L Lᵀx‖ / (‖A‖ ‖x‖) in the maximum norm, for a pseudo-random x. It takes quadratic time.
    [[nodiscard]] double residual(const TileReader& reader = {}) const;
    /// A correct factor's residual is below this.
    [[nodiscard]] double residual_limit() const noexcept;
    /// A checksum of every bit of L.
    [[nodiscard]] std::uint64_t digest(const TileReader& reader = {}) const;

    /// Such as "OpenBLAS 0.3.21".
    static std::string library_version();
    /// The processor family whose kernels OpenBLAS has chosen.
    static std::string kernel_family();

private:
    /// Applies tile column `k` to the tile at (`row`, `column`), where row >= column >= k.
    struct Step {
        int row;
        int column;
        int k;
    };
    struct Free {
        void operator()(double* memory) const noexcept { std::free(memory); }
    };

    [[nodiscard]] int extent(int tile_index) const noexcept;
    /// Calls `visit(i, j, element)` for the lower triangle.
    template <class Visit>
    void for_each_element(const TileReader& reader, Visit visit) const;

    int size_;
    int tile_size_;
    int tiles_per_side_;
    /// The lower triangle's tiles, row by row. Each is column-major and has its full size, even at the edge.
    std::unique_ptr<double, Free> elements_;
    std::vector<Step> steps_;
};

}  // namespace rwflow::workloads
