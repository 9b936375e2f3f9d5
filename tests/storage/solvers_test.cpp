// The two solvers of `examples`.
#include "examples/conjugate_gradients.hpp"
#include "examples/heat.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

template <std::size_t Rank>
std::vector<double> elements_of(Storage& storage, const Grid<double, Rank>& grid, std::uint64_t turns) {
    const auto guard = storage.host_read(grid);
    std::vector<double> elements(guard.data(), guard.data() + grid.size());
    elements.push_back(static_cast<double>(turns));
    return elements;
}

std::vector<double> solved_plate(const Options& options) {
    Engine engine{options};
    Storage storage{engine};
    const heat::Plate u = heat::hot_edge(storage, 70, "u");
    return elements_of(storage, u, heat::solve(engine, storage, u, heat::hot_edge(storage, 70, "v"), 150, 100));
}

std::vector<double> solved_system(const Options& options) {
    Engine engine{options};
    Storage storage{engine};
    const gradients::Problem problem = gradients::with_ones(storage, storage.object(gradients::laplacian(15)));
    return elements_of(storage, problem.x, gradients::solve(engine, storage, problem, 1e-12, 100));
}

}  // namespace

TEST_CASE("the solvers give the bits of the serial run on 1 to 16 workers") {
    const auto solved = GENERATE(&solved_plate, &solved_system);
    const std::vector<double> serial = solved({.schedule = Schedule::serial});
    CHECK(serial.back() > 3);
    CHECK(serial.back() < 100);
    CHECK(solved({.schedule = Schedule::seeded, .seed = 3}) == serial);
    for (int workers = 1; workers <= 16; ++workers) {
        INFO(workers << " workers");
        CHECK(solved({.workers = workers}) == serial);
    }
}

}  // namespace rwflow::test
