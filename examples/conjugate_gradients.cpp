// Solves Poisson's equation on a square, and checks the solution. conjugate_gradients.hpp has the solver.
// Compile with -O3 -fopenmp-simd, which lets its sum use vectors.
#include "conjugate_gradients.hpp"

#include <cmath>
#include <iostream>

int main() {
    rwflow::Engine engine;
    rwflow::Storage storage{engine};
    const rwflow::Object<gradients::Matrix> matrix = storage.submit([] { return gradients::laplacian(64); });
    const gradients::Problem problem = gradients::with_ones(storage, matrix);
    const std::uint64_t iterations = gradients::solve(engine, storage, problem, 1e-16, 1000);

    const auto worst_error = [](const gradients::Matrix& a, auto x) {
        double worst = 0;
        for (const std::size_t row : x.indices(0)) {
            worst = std::max(worst, std::abs(a.row_times(row, x) - 1));
        }
        return worst;
    };
    const double error = *storage.host_read(storage.submit(worst_error, read(matrix), read(problem.x)));
    std::cout << "After " << iterations << " iterations, no element of A x is further than " << error << " from b.\n";
    return error < 1e-6 ? 0 : 1;
}
