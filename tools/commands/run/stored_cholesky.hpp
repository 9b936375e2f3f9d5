// The Cholesky factorisation on a buffer for each tile, so that it can run under a budget.
#pragma once

#include <rwflow/storage.hpp>
#include <vector>

#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/execution.hpp"
#include "tools/commands/run/spilling.hpp"

namespace rwflow::workloads {

class StoredCholesky {
public:
    /// `cholesky` needs no matrix. Its tasks are put in an order that suits the budget.
    StoredCholesky(Cholesky& cholesky, std::uint64_t budget_bytes);

    [[nodiscard]] const Plan& plan() const noexcept { return plan_; }
    [[nodiscard]] std::uint64_t matrix_bytes() const noexcept { return tile_bytes_ * cholesky_.tile_count(); }
    [[nodiscard]] std::uint64_t largest_operation_bytes() const noexcept;

    /// Generates the tiles, and then factors them. Only the second is timed.
    Execution factor(Engine& engine, Storage& storage, const ResourceList& resources = {});
    /// Of both steps of `factor`.
    [[nodiscard]] const DiskUse& disk_use() const noexcept { return disk_use_; }
    /// For the checks of the factor. It holds one tile at a time.
    [[nodiscard]] Cholesky::TileReader reader(Storage& storage) const;

private:
    [[nodiscard]] std::uint64_t belady_loaded_bytes() const;

    Cholesky& cholesky_;
    std::uint64_t budget_bytes_;
    std::uint64_t tile_bytes_;
    Plan plan_;
    std::vector<Buffer<double>> tiles_;
    DiskUse disk_use_;
};

}  // namespace rwflow::workloads
