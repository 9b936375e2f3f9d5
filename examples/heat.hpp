// The steady temperature of a square plate whose edges are held fixed, by Jacobi's method: on rwflow, and on OpenMP.
//
// Both take two copies of the plate, `u` and `v`, and leave the result in `u`. After each round of sweeps they sum the
// last sweep's changes, and stop once that is below the tolerance. They return the number of rounds.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <rwflow/rwflow.hpp>

namespace heat {

using Plate = rwflow::Grid<double, 2>;

inline constexpr int sweeps_per_round = 10;  // Even, so that a round ends in `u`.

inline bool fits_cache(const Plate& plate) { return plate.size() <= 1 << 20; }

/// A plate that fits the cache has a few large tiles. Any other has thin ones, so that those of a whole round fit.
inline auto tiles_of(const Plate& plate) {
    const std::size_t inner = plate.extent(0) - 2;
    const std::size_t rows = fits_cache(plate) ? std::clamp<std::size_t>(plate.extent(0) / 2, 1, 128) : 8;
    return plate.box({1, 1}, {inner, inner}).tiles({rows, 4096});
}

/// On a large plate, a later sweep has a higher priority. So a tile is swept again as soon as its neighbours allow,
/// while it is still in the cache. The tiles depend on the plate alone, so the sum has the same bits on any number of
/// workers.
inline std::uint64_t solve(rwflow::Engine& engine, rwflow::Storage& storage, Plate u, Plate v, double tolerance,
                           std::uint64_t max_rounds) {
    const auto relax = [](auto in, auto out) {
        for (const std::size_t i : out.indices(0)) {
            for (const std::size_t j : out.indices(1)) {
                out(i, j) = (in(i - 1, j) + in(i + 1, j) + in(i, j - 1) + in(i, j + 1)) / 4;
            }
        }
    };
    const auto compare = [](auto now, auto before, double& sum) {
        for (const std::size_t i : now.indices(0)) {
#pragma omp simd reduction(+ : sum)
            for (std::size_t j = now.first(1); j < now.first(1) + now.extent(1); ++j) {
                sum += std::abs(now(i, j) - before(i, j));
            }
        }
    };
    const rwflow::Object<double> change = storage.object(0.0, "change");
    const rwflow::Replay round = rwflow::capture(engine, [&] {
        for (int sweep = 0; sweep < sweeps_per_round; ++sweep, std::swap(u, v)) {
            for (const Plate& tile : tiles_of(v)) {
                storage.push({.priority = fits_cache(u) ? 0 : sweep}, relax, read(u.box(tile).halo(1)),
                             overwrite(tile));
            }
        }
        storage.push([](double& sum) { sum = 0; }, overwrite(change));
        for (const Plate& band : u.tiles({std::max<std::size_t>(u.extent(0) / 8, 64), u.extent(1)})) {
            storage.push(compare, read(band), read(v.box(band)), reduce(change, std::plus{}));
        }
    });
    const auto is_steady = [=](double sum) { return sum < tolerance; };
    return *storage.host_read(round.repeat_until(change, is_steady, max_rounds));
}

#ifdef _OPENMP
inline std::uint64_t solve_on_openmp(double* u, double* v, std::size_t n, double tolerance, std::uint64_t max_rounds) {
    std::uint64_t rounds = 0;
    for (double change = tolerance; change >= tolerance && rounds < max_rounds; ++rounds) {
        change = 0;
#pragma omp parallel firstprivate(u, v)
        {
            for (int sweep = 0; sweep < sweeps_per_round; ++sweep, std::swap(u, v)) {
#pragma omp for schedule(static)
                for (std::size_t i = 1; i < n - 1; ++i) {
                    for (std::size_t at = i * n + 1; at < i * n + n - 1; ++at) {
                        v[at] = (u[at - n] + u[at + n] + u[at - 1] + u[at + 1]) / 4;
                    }
                }
            }
#pragma omp for schedule(static) reduction(+ : change) nowait
            for (std::size_t i = 1; i < n - 1; ++i) {
#pragma omp simd reduction(+ : change)
                for (std::size_t at = i * n + 1; at < i * n + n - 1; ++at) {
                    change += std::abs(u[at] - v[at]);
                }
            }
        }
    }
    return rounds;
}
#endif

/// A plate at 0 degrees, with its first row at 100.
inline Plate hot_edge(rwflow::Storage& storage, std::size_t n, std::string_view name) {
    const Plate plate = storage.grid<double, 2>({n, n}, name);
    const auto fill = [](auto out) {
        for (const std::size_t i : out.indices(0)) {
            std::fill_n(&out(i, 0), out.extent(1), i == 0 ? 100.0 : 0.0);
        }
    };
    storage.push(fill, overwrite(plate));
    return plate;
}

}  // namespace heat
