#include "tools/commands/ranks/cholesky.hpp"

#include <bit>
#include <chrono>
#include <numeric>

#include "engine/base/fold.hpp"
#include "tools/commands/ranks/grid.hpp"
#include "tools/commands/run/analysis.hpp"

namespace rwflow::ranks {
namespace {

using Clock = std::chrono::steady_clock;
using workloads::Cholesky;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>{Clock::now() - start}.count(); }

// A checksum of the steps that made a tile travels after its elements, so that a wrong version shows.
std::uint64_t checksum_of(View<const double> tile) { return std::bit_cast<std::uint64_t>(tile[tile.size() - 1]); }

std::uint64_t next_checksum(std::uint64_t op, std::uint64_t left, std::uint64_t right, std::uint64_t target) {
    return detail::fold(detail::fold(detail::fold(op, left), right), target);
}

}  // namespace

BlockCyclic::BlockCyclic(Cholesky& cholesky, const workloads::Plan& plan, int workers)
    : cholesky_{cholesky},
      plan_{plan},
      tile_elements_{static_cast<std::size_t>(cholesky.tile_size()) * cholesky.tile_size()},
      op_seconds_(plan.ops.size()),
      busy_seconds_(workers),
      checksums_(cholesky.tile_count()) {}

BlockCyclic::Tiles BlockCyclic::make_tiles(mpi::Communicator& ranks) {
    const Grid grid{ranks.size()};
    Tiles tiles;
    for (int row = 0; row < cholesky_.tiles_per_side(); ++row) {
        for (int column = 0; column <= row; ++column) {
            const std::string& name = plan_.variables[tiles.size()];
            tiles.push_back(ranks.buffer<double>(tile_elements_ + 1, grid.owner(row, column), name));
            const auto generate = [this, row, column](View<double> tile) { cholesky_.generate(row, column, tile); };
            ranks.push({.name = "generate"}, generate, overwrite(tiles.back()));
        }
    }
    return tiles;
}

void BlockCyclic::push_steps(mpi::Communicator& ranks, const Tiles& tiles, const std::vector<Index>& ranking,
                             const ResourceList& resources) {
    std::vector<int> readers_to_come(tiles.size());
    for (const Index op : ranking) {
        const Cholesky::Call call = cholesky_.call(plan_.ops[op].task);
        ++readers_to_come[call.left];
        ++readers_to_come[call.right];
    }
    PushOptions options{.priority = static_cast<int>(ranking.size()), .resources = resources};
    for (const Index op : ranking) {
        const Cholesky::Call call = cholesky_.call(plan_.ops[op].task);
        const auto body = [this, op](Context& context, View<const double> left, View<const double> right,
                                     View<double> target) { perform(context.worker(), op, left, right, target); };
        options.name = plan_.ops[op].name;
        ranks.push(options, body, read(tiles[call.left]), read(tiles[call.right]), write(tiles[call.target]));
        --options.priority;
        for (const Index tile : {call.left, call.right}) {
            if (--readers_to_come[tile] == 0) {
                ranks.drop_copies(tiles[tile]);
            }
        }
    }
}

void BlockCyclic::perform(int worker, Index op, View<const double> left, View<const double> right,
                          View<double> target) {
    const Clock::time_point start = Clock::now();
    Cholesky::perform(cholesky_.call(plan_.ops[op].task), left.data(), right.data(), target.data());
    target[tile_elements_] =
        std::bit_cast<double>(next_checksum(op, checksum_of(left), checksum_of(right), checksum_of(target)));
    op_seconds_[op] = seconds_since(start);
    busy_seconds_.at(worker) += op_seconds_[op];
}

void BlockCyclic::collect(mpi::Communicator& ranks, const Tiles& tiles) {
    for (Index tile = 0; tile < tiles.size(); ++tile) {
        const auto keep = [this, tile](View<const double> elements) {
            std::copy_n(elements.begin(), tile_elements_, cholesky_.elements_of(tile).begin());
            checksums_[tile] = checksum_of(elements);
        };
        ranks.push_on(0, {.name = "collect"}, keep, read(tiles[tile]));
        ranks.drop_copies(tiles[tile]);
    }
    ranks.wait_all();
}

std::string BlockCyclic::difference_from_serial() const {
    std::vector<std::uint64_t> serial(checksums_.size());
    for (Index op = 0; op < plan_.ops.size(); ++op) {
        const Cholesky::Call call = cholesky_.call(plan_.ops[op].task);
        serial[call.target] = next_checksum(op, serial[call.left], serial[call.right], serial[call.target]);
    }
    const auto first = std::ranges::mismatch(serial, checksums_).in1;
    return first == serial.end() ? "" : plan_.variables[first - serial.begin()] + " was made from other versions";
}

workloads::Execution BlockCyclic::factor(mpi::Communicator& ranks, Storage& storage, const ResourceList& resources) {
    const std::vector<Index> ranking = workloads::analyse(plan_.predecessors, plan_.seconds).ranking;
    const Tiles tiles = make_tiles(ranks);
    ranks.wait_all();

    const Clock::time_point start = Clock::now();
    push_steps(ranks, tiles, ranking, resources);
    ranks.wait_all();
    workloads::Execution execution{seconds_since(start), {}, {}, {}};

    collect(ranks, tiles);
    execution.mismatch = ranks.rank() == 0 ? difference_from_serial() : "";
    execution.op_seconds = add_up_all(ranks, storage, op_seconds_);
    std::vector<std::size_t> workers(ranks.size());
    workers[ranks.rank()] = busy_seconds_.size();
    workers = add_up_all(ranks, storage, workers);
    std::vector<double> busy_seconds(std::reduce(workers.begin(), workers.end()));
    std::ranges::copy(busy_seconds_,
                      busy_seconds.begin() + std::reduce(workers.begin(), workers.begin() + ranks.rank()));
    execution.busy_seconds = add_up_all(ranks, storage, busy_seconds);
    return execution;
}

}  // namespace rwflow::ranks
