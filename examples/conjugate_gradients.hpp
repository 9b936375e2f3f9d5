// Conjugate gradients on a sparse, symmetric, positive definite matrix: on rwflow, and on OpenMP.
//
// Both solve A x = b. They take `x` and `p` as zeros and `r` as b, whose squared length is `rr`. They stop once the
// squared length of the residual is below the tolerance, and return the number of iterations.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <rwflow/rwflow.hpp>
#include <vector>

namespace gradients {

using Vector = rwflow::Grid<double, 1>;

/// In compressed rows.
struct Matrix {
    template <class Element>
    [[nodiscard]] double row_times(std::size_t row, const Element& element) const {
        double sum = 0;
        for (std::uint32_t at = starts[row]; at < starts[row + 1]; ++at) {
            sum += values[at] * element(columns[at]);
        }
        return sum;
    }

    std::vector<std::uint32_t> starts{0};
    std::vector<std::uint32_t> columns;
    std::vector<double> values;
    std::size_t bandwidth = 0;  ///< No entry is further from the diagonal.
};

/// The five-point Laplacian of an `n` x `n` square.
inline Matrix laplacian(std::size_t n) {
    Matrix made{.columns{}, .values{}, .bandwidth = n};
    for (std::size_t row = 0; row < n * n; ++row) {
        const auto add = [&](bool exists, std::size_t column, double value) {
            if (exists) {
                made.columns.push_back(static_cast<std::uint32_t>(column));
                made.values.push_back(value);
            }
        };
        add(row >= n, row - n, -1);
        add(row % n != 0, row - 1, -1);
        add(true, row, 4);
        add(row % n != n - 1, row + 1, -1);
        add(row + n < n * n, row + n, -1);
        made.starts.push_back(static_cast<std::uint32_t>(made.values.size()));
    }
    return made;
}

/// The blocks depend on the size alone, so the sums have the same bits on any number of workers.
inline auto blocks_of(const Vector& vector) {
    return vector.tiles({vector.size() / (vector.size() < 100'000 ? 4 : 8) + 1});
}

struct Problem {
    rwflow::Object<Matrix> a;
    std::size_t bandwidth;
    Vector x, r, p, q;
    double rr;
};

inline std::uint64_t solve(rwflow::Engine& engine, rwflow::Storage& storage, const Problem& problem, double tolerance,
                           std::uint64_t max_iterations) {
    const auto& [a, bandwidth, x, r, p, q, first_rr] = problem;
    const auto turn = [](auto rs, auto ps, double now, double before) {
        for (const std::size_t i : ps.indices(0)) {
            ps(i) = rs(i) + now / before * ps(i);
        }
    };
    const auto multiply = [](const Matrix& matrix, auto ps, auto qs, double& sum) {
        for (const std::size_t i : qs.indices(0)) {
            sum += ps(i) * (qs(i) = matrix.row_times(i, ps));
        }
    };
    const auto step = [](auto ps, auto qs, auto xs, auto rs, double squared, double curvature, double& sum) {
#pragma omp simd reduction(+ : sum)
        for (std::size_t i = xs.first(0); i < xs.first(0) + xs.extent(0); ++i) {
            xs(i) += squared / curvature * ps(i);
            rs(i) -= squared / curvature * qs(i);
            sum += rs(i) * rs(i);
        }
    };
    const rwflow::Object<double> rr = storage.object(first_rr), old_rr = storage.object(1.0), pq = storage.object(0.0);
    const rwflow::Replay iteration = rwflow::capture(engine, [&] {
        for (const Vector& block : blocks_of(p)) {
            storage.push(turn, read(r.box(block)), write(block), read(rr), read(old_rr));
        }
        storage.push([](double& sum) { sum = 0; }, overwrite(pq));
        for (const Vector& block : blocks_of(q)) {
            storage.push(multiply, read(a), read(p.box(block).halo(bandwidth)), overwrite(block),
                         reduce(pq, std::plus{}));
        }
        storage.push([](double& now, double& before) { before = std::exchange(now, 0); }, write(rr), overwrite(old_rr));
        for (const Vector& block : blocks_of(p)) {
            storage.push(step, read(block), read(q.box(block)), write(x.box(block)), write(r.box(block)), read(old_rr),
                         read(pq), reduce(rr, std::plus{}));
        }
    });
    const auto is_solved = [=](double squared) { return squared < tolerance; };
    return *storage.host_read(iteration.repeat_until(rr, is_solved, max_iterations));
}

#ifdef _OPENMP
struct Vectors {
    double *x, *r, *p, *q;
};

inline std::uint64_t solve_on_openmp(const Matrix& a, Vectors vectors, double rr, double tolerance,
                                     std::uint64_t max_iterations) {
    const std::size_t n = a.starts.size() - 1;
    double *const x = vectors.x, *const r = vectors.r, *const p = vectors.p, *const q = vectors.q;
    std::uint64_t iterations = 0;
    for (double old_rr = 1; rr >= tolerance && iterations < max_iterations; ++iterations) {
        const double beta = rr / old_rr;
        double pq = 0;
        old_rr = std::exchange(rr, 0);
#pragma omp parallel
        {
#pragma omp for simd schedule(static)
            for (std::size_t i = 0; i < n; ++i) {
                p[i] = r[i] + beta * p[i];
            }
#pragma omp for schedule(static) reduction(+ : pq)
            for (std::size_t i = 0; i < n; ++i) {
                pq += p[i] * (q[i] = a.row_times(i, [p](std::size_t column) { return p[column]; }));
            }
            const double alpha = old_rr / pq;
#pragma omp for simd schedule(static) reduction(+ : rr) nowait
            for (std::size_t i = 0; i < n; ++i) {
                x[i] += alpha * p[i];
                r[i] -= alpha * q[i];
                rr += r[i] * r[i];
            }
        }
    }
    return iterations;
}
#endif

/// The problem of `matrix` in which every element of b is 1.
inline Problem with_ones(rwflow::Storage& storage, const rwflow::Object<Matrix>& matrix) {
    const std::size_t n = storage.host_read(matrix)->starts.size() - 1;
    const auto filled = [&](std::string_view name, double value) {
        const Vector made = storage.grid<double, 1>({n}, name);
        storage.push([=](auto out) { std::fill_n(out.data(), n, value); }, overwrite(made));
        return made;
    };
    return {matrix,
            storage.host_read(matrix)->bandwidth,
            filled("x", 0),
            filled("r", 1),
            filled("p", 0),
            filled("q", 0),
            static_cast<double>(n)};
}

}  // namespace gradients
