// Estimates pi from random points. How many fall in the circle is known only once each mask has run, and yet the
// loop never waits. Give cuda:0 as the argument to run it on a GPU.
//
//     g++ -std=c++20 arrays.cpp $(pkg-config --cflags --libs rwflow-ops)
#include <cmath>
#include <iostream>
#include <rwflow/ops.hpp>

namespace ops = rwflow::ops;

int main(int count, char** arguments) try {
    constexpr std::uint64_t rounds = 20;
    constexpr std::size_t points_each = 50000;
    rwflow::Engine engine;
    rwflow::Storage storage{engine};
    const rwflow::Device device = count > 1 ? engine.device(arguments[1]) : rwflow::Device{};

    const ops::Array total = ops::full(storage, {}, 0, ops::DType::float32, device);
    for (std::uint64_t round = 0; round < rounds; ++round) {
        const ops::Array points =
            ops::uniform(storage, {points_each, 2}, {.seed = 1, .stream = round}, 0, 1, ops::DType::float32, device);
        const ops::Array squares = sum(points * points, 1);
        const ops::Array inside = boolean_mask(squares, less(squares, 1));  // Its shape is (?,).
        total += sum(inside);
    }

    // Over the unit square, x^2 + y^2 inside the circle integrates to pi / 8.
    const double pi = 8.0 * total.item<float>() / (rounds * points_each);  // The only wait.
    std::cout << "pi is about " << pi << '\n';
    return std::abs(pi - 3.1416) < 0.02 ? 0 : 1;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
