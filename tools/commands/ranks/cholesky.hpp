// The Cholesky factorisation of `rwflow run`, with an owner for each tile.
#pragma once

#include <rwflow/mpi.hpp>

#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/execution.hpp"

namespace rwflow::ranks {

/// Waits for the sum of each element over the ranks.
template <class T>
std::vector<T> add_up_all(mpi::Communicator& ranks, Storage& storage, std::vector<T> values) {
    const auto kept = std::make_shared<std::vector<T>>(std::move(values));
    const Buffer<T> buffer = storage.wrap(std::span{*kept}, "figures", kept);
    ranks.all_reduce(buffer);
    ranks.wait(buffer);
    const HostGuard<T> sums = storage.host_read(buffer);
    return {sums.begin(), sums.end()};
}

class BlockCyclic {
public:
    BlockCyclic(workloads::Cholesky& cholesky, const workloads::Plan& plan, int workers);

    /// Leaves the factor in the `Cholesky` of rank 0.
    workloads::Execution factor(mpi::Communicator& ranks, Storage& storage, const ResourceList& resources);

private:
    using Index = workloads::Index;
    using Tiles = std::vector<mpi::Distributed<double>>;

    Tiles make_tiles(mpi::Communicator& ranks);
    void push_steps(mpi::Communicator& ranks, const Tiles& tiles, const std::vector<Index>& ranking,
                    const ResourceList& resources);
    void perform(int worker, Index op, View<const double> left, View<const double> right, View<double> target);
    void collect(mpi::Communicator& ranks, const Tiles& tiles);
    [[nodiscard]] std::string difference_from_serial() const;

    workloads::Cholesky& cholesky_;
    const workloads::Plan& plan_;
    const std::size_t tile_elements_;
    std::vector<double> op_seconds_;
    std::vector<double> busy_seconds_;
    std::vector<std::uint64_t> checksums_;
};

}  // namespace rwflow::ranks
