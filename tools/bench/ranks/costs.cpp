// What a push and a message cost, on two ranks of one worker. Prints one JSON object; each figure is the median round.
#include <iostream>
#include <rwflow/mpi.hpp>

#include "tools/bench/harness/clock.hpp"
#include "tools/bench/harness/statistics.hpp"

namespace rwflow::bench {
namespace {

using Tile = mpi::Distributed<char>;

class Costs {
public:
    /// On rank 0, while rank 1 runs it.
    double foreign_push_ns() {
        const std::array tiles{tile(64, 1), tile(64, 1), tile(64, 1)};
        return median_ns(5000, false, [&](int) { update(tiles[0], tiles[1], tiles[2]); });
    }
    double own_operation_ns() {
        const std::array tiles{tile(64, 0), tile(64, 0), tile(64, 0)};
        return median_ns(20'000, true, [&](int) { update(tiles[0], tiles[1], tiles[2]); });
    }
    /// Each operation needs the result of the one before, from the other rank.
    double hop_ns(std::size_t size_bytes) {
        const std::array tiles{tile(size_bytes, 0), tile(size_bytes, 1)};
        return median_ns(200, true, [&](int step) { update(tiles[step % 2], tiles[step % 2], tiles[1 - step % 2]); });
    }
    /// Independent messages one way, each with its writer and its reader.
    double streamed_ns(std::size_t size_bytes, int count) {
        std::vector<Tile> sources(32);
        std::ranges::generate(sources, [&] { return tile(size_bytes, 0); });
        const Tile sink = tile(64, 1);
        return median_ns(count, true, [&](int step) {
            const Tile& source = sources[step % sources.size()];
            update(source, source, source);
            update(source, source, sink);
        });
    }
    double all_reduce_ns(std::size_t count) {
        const Buffer<float> values = storage_.buffer<float>(count);
        storage_.push([](View<float> out) { std::ranges::fill(out, 0); }, overwrite(values));
        return median_ns(100, true, [&](int) { ranks_.all_reduce(values); });
    }

    mpi::World world;

private:
    Tile tile(std::size_t size_bytes, int owner) {
        Tile made = ranks_.buffer<char>(size_bytes, owner, "tile (12, 7)");
        ranks_.push([](View<char> out) { std::ranges::fill(out, 0); }, overwrite(made));
        return made;
    }
    void update(const Tile& left, const Tile& right, const Tile& target) {
        ranks_.push(
            {.name = "gemm (12, 7) step 3"}, [](View<const char>, View<const char>, View<char> out) { ++out[0]; },
            read(left), read(right), write(target));
    }
    template <class Step>
    double median_ns(int steps, bool until_ended, Step step) {
        std::vector<double> rounds(5);
        for (double& round_ns : rounds) {
            ranks_.wait_all();
            const double all_steps_ns = elapsed_ns([&] {
                for (int index = 0; index < steps; ++index) {
                    step(index);
                }
                if (until_ended) {
                    ranks_.wait_all();
                }
            });
            round_ns = all_steps_ns / steps;
        }
        return median_of(rounds);
    }

    Engine engine_ = world.engine({.workers = 1});
    Storage storage_{engine_};
    mpi::Communicator ranks_{world, engine_, storage_};
};

}  // namespace
}  // namespace rwflow::bench

int main() {
    rwflow::bench::Costs costs;
    if (costs.world.size() != 2) {
        std::cerr << "Start it on two ranks.\n";
        return 2;
    }
    constexpr std::size_t tile_bytes = 512 << 10;
    const std::array<std::pair<const char*, double>, 8> figures{{
        {"a push that runs elsewhere", costs.foreign_push_ns()},
        {"an operation that runs here", costs.own_operation_ns()},
        {"a message of 64 bytes, streamed", costs.streamed_ns(64, 4000)},
        {"a message of 512 KiB, streamed", costs.streamed_ns(tile_bytes, 200)},
        {"a message of 64 bytes, on the critical path", costs.hop_ns(64)},
        {"a message of 512 KiB, on the critical path", costs.hop_ns(tile_bytes)},
        {"an all-reduce of 64 bytes", costs.all_reduce_ns(16)},
        {"an all-reduce of 1 MiB", costs.all_reduce_ns(1 << 18)},
    }};
    if (costs.world.rank() == 0) {
        for (const auto& [name, time_ns] : figures) {
            std::cout << (name == figures.front().first ? "{\"" : ", \"") << name << "\": " << time_ns;
        }
        std::cout << "}\n";
    }
}
