// Solves for the temperature of a plate that has one hot edge. heat.hpp has the solver.
// Compile with -O3 -fopenmp-simd, which lets its sum use vectors.
#include "heat.hpp"

#include <iomanip>
#include <iostream>

int main() {
    rwflow::Engine engine;
    rwflow::Storage storage{engine};
    const heat::Plate u = heat::hot_edge(storage, 65, "u");
    const heat::Plate v = heat::hot_edge(storage, 65, "v");
    const std::uint64_t rounds = heat::solve(engine, storage, u, v, 1e-3, 10'000);
    const double centre = storage.host_read(u.box({32, 32}, {1, 1}))(32, 32);
    std::cout << "The centre has " << std::setprecision(4) << centre << " degrees after " << rounds << " rounds.\n";
    return std::abs(centre - 25) < 0.01 ? 0 : 1;  // By symmetry, each edge gives the centre a quarter of its own.
}
