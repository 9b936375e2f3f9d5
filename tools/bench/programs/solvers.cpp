// The two solvers of `examples`, beside their forms on OpenMP. Each does a fixed amount of work, and making the data is
// not timed.
#include <omp.h>

#include <memory>

#include "examples/conjugate_gradients.hpp"
#include "examples/heat.hpp"
#include "tools/bench/programs/cases.hpp"

namespace rwflow::bench {
namespace {

// Its pages are touched first by the threads that will use them, and are as large as those of a `Storage`.
class SharedOut {
public:
    template <class Value>
    SharedOut(Pool& pool, std::size_t count, const Value& value_at)
        : pool_{pool}, bytes_{count * sizeof(double)}, data_{static_cast<double*>(pool.allocate(bytes_, 64))} {
#pragma omp parallel for schedule(static)
        for (std::size_t index = 0; index < count; ++index) {
            data_[index] = value_at(index);
        }
    }
    SharedOut(const SharedOut&) = delete;
    SharedOut& operator=(const SharedOut&) = delete;
    ~SharedOut() { pool_.release(data_, bytes_, 64); }

    [[nodiscard]] double* data() const noexcept { return data_; }

private:
    Pool& pool_;
    std::size_t bytes_;
    double* data_;
};

std::size_t side_of(const Setting& setting) {
    const std::size_t side = std::stoul(setting.name);
    return setting.ops >= full_size_ops ? side : side / 16;
}

// How often to do work of `units`, so that a turn has about `total` of them.
std::uint64_t repeats_for(const Setting& setting, double total, double units, double least) {
    return setting.ops >= full_size_ops ? static_cast<std::uint64_t>(std::max(total / units, least)) : 3;
}

}  // namespace

// A plate that is warm throughout has no subnormal numbers, which would slow both forms alike.
std::string heat_solver(const Setting& setting) {
    const std::size_t n = side_of(setting);
    const double points = static_cast<double>(n * n) * heat::sweeps_per_round;
    const std::uint64_t rounds = repeats_for(setting, 1e9, points, 24);
    const auto start_at = [n](std::size_t index) { return index < n ? 100.0 : 20.0; };
    omp_set_num_threads(setting.workers);
    Engine engine{Options{.workers = setting.workers}};
    Storage storage{engine};
    Pool pool;
    const SharedOut peer_u{pool, n * n, start_at};
    const SharedOut peer_v{pool, n * n, start_at};
    const heat::Plate u = storage.grid<double, 2>({n, n});
    const heat::Plate v = storage.grid<double, 2>({n, n});
    for (const heat::Plate& plate : {u, v}) {
        storage.push([&](auto out) { std::copy_n(peer_u.data(), n * n, out.data()); }, overwrite(plate));
    }
    engine.wait_all();
    std::string figures = take_turns(
        setting, points * static_cast<double>(rounds),
        [&] { require_serial_result(heat::solve_on_openmp(peer_u.data(), peer_v.data(), n, 0, rounds) == rounds); },
        [&] { require_serial_result(heat::solve(engine, storage, u, v, 0, rounds) == rounds); });
    require_serial_result(std::equal(peer_u.data(), peer_u.data() + n * n, storage.host_read(u).data()));
    return figures;
}

std::string conjugate_gradients(const Setting& setting) {
    const std::size_t side = side_of(setting);
    const std::size_t n = side * side;
    const std::uint64_t iterations =
        std::min<std::uint64_t>(repeats_for(setting, 1e8, static_cast<double>(n), 40), 2 * side);
    const std::uint64_t solves = repeats_for(setting, 5e7, static_cast<double>(n * iterations), 1);
    omp_set_num_threads(setting.workers);
    Engine engine{Options{.workers = setting.workers}};
    Storage storage{engine};
    Pool pool;
    const gradients::Matrix matrix = gradients::laplacian(side);
    const gradients::Problem problem = gradients::with_ones(storage, storage.object(matrix));
    const auto zero = [](std::size_t /*index*/) { return 0.0; };
    const std::array<SharedOut, 4> peer{{{pool, n, zero}, {pool, n, zero}, {pool, n, zero}, {pool, n, zero}}};
    const gradients::Vectors vectors{peer[0].data(), peer[1].data(), peer[2].data(), peer[3].data()};
    // Each solve starts afresh, which takes a third of an iteration.
    const auto on_openmp = [&] {
        for (std::uint64_t solve = 0; solve < solves; ++solve) {
#pragma omp parallel for schedule(static)
            for (std::size_t i = 0; i < n; ++i) {
                vectors.x[i] = vectors.p[i] = 0;
                vectors.r[i] = 1;
            }
            require_serial_result(gradients::solve_on_openmp(matrix, vectors, problem.rr, 0, iterations) == iterations);
        }
    };
    const auto on_rwflow = [&] {
        for (std::uint64_t solve = 0; solve < solves; ++solve) {
            for (const gradients::Vector& vector : {problem.x, problem.p, problem.r}) {
                const double value = vector.name() == "r" ? 1 : 0;
                storage.push([=](auto out) { std::fill_n(out.data(), n, value); }, overwrite(vector));
            }
            require_serial_result(gradients::solve(engine, storage, problem, 0, iterations) == iterations);
        }
    };
    std::string figures = take_turns(setting, static_cast<double>(n * iterations * solves), on_openmp, on_rwflow);
    const auto is_close = [](double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(a); };
    require_serial_result(std::equal(vectors.x, vectors.x + n, storage.host_read(problem.x).data(), is_close));
    return figures;
}

}  // namespace rwflow::bench
