#include <hwy/targets.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "engine/base/scope_exit.hpp"
#include "ops/cpu/blas.hpp"
#include "tests/ops/layers_rig.hpp"

namespace rwflow::test {
namespace {

using ops::Transpose;

struct Sides {
    std::size_t rows, columns, depth;
};

void check_product(Rig& rig, Sides sides, Transpose transpose, DType dtype) {
    const auto [rows, columns, depth] = sides;
    INFO(rows << " x " << columns << " x " << depth << ", transpose " << static_cast<int>(transpose));
    const bool flip_a = transpose == Transpose::a || transpose == Transpose::both;
    const bool flip_b = transpose == Transpose::b || transpose == Transpose::both;
    const Array a = rig.random(flip_a ? Shape{depth, rows} : Shape{rows, depth}, dtype);
    const Array b = rig.random(flip_b ? Shape{columns, depth} : Shape{depth, columns}, dtype);
    const Array c = matmul(a, b, transpose);
    CHECK(to_string(c.shape()) == to_string(Shape{rows, columns}));

    const std::vector<double> left = values_of(a);
    const std::vector<double> right = values_of(b);
    std::vector<double> expected(rows * columns);
    for (std::size_t at = 0; at < expected.size(); ++at) {
        const double* row = left.data() + (depth == 0 ? 0 : at / columns * (flip_a ? 1 : depth));
        const double* column = right.data() + (depth == 0 ? 0 : at % columns * (flip_b ? depth : 1));
        double sum = 0;
        for (std::size_t k = 0; k < depth; ++k) {
            sum += row[flip_a ? k * rows : k] * column[flip_b ? k : k * columns];
        }
        expected[at] = sum;
    }
    CHECK(distance(values_of(c), expected) < (dtype == DType::float32 ? 5e-5 : 1e-12));
}

// Around the edges of a tile, a vector, a panel, a slice and a block.
void check_edges(Rig& rig, DType dtype) {
    for (const Sides sides : {Sides{0, 3, 2},
                              {3, 0, 2},
                              {3, 2, 0},
                              {1, 1, 1},
                              {2, 16, 16},
                              {3, 17, 15},
                              {4, 33, 17},
                              {5, 48, 128},
                              {6, 63, 129},
                              {7, 65, 300},
                              {13, 261, 5},
                              {487, 10, 131}}) {
        for (const Transpose transpose : {Transpose::none, Transpose::a, Transpose::b, Transpose::both}) {
            check_product(rig, sides, transpose, dtype);
        }
    }
}

TEST_CASE("a product equals the plain sums", "[matmul]") {
    Rig rig;
    check_edges(rig, DType::float32);
    check_edges(rig, DType::float64);
}

TEST_CASE("a product equals the plain sums at each vector width", "[cpu]") {
    const detail::ScopeExit restore{[] { hwy::DisableTargets(0); }};
    for (std::int64_t wider = 0, left = hwy::SupportedTargets(); (left &= left - 1) != 0;) {
        wider = (left & -left) - 1;  // Better targets have lower bits.
        INFO(hwy::TargetName(left & -left));
        hwy::DisableTargets(wider);
        Rig rig;
        check_edges(rig, DType::float32);
    }
}

TEST_CASE("a product has the same bits on every executor", "[cpu]") {
    const DType dtype = GENERATE(DType::float32, DType::float64);
    std::vector<Options> executors = every_executor();
    executors.push_back({.workers = 8});
    std::set<std::vector<double>> results;
    for (const Options& options : executors) {
        Rig rig{options};
        const Array a = rig.random({270, 200}, dtype);
        results.insert(values_of(matmul(a, rig.random({200, 270}, dtype))));
    }
    CHECK(results.size() == 1);
}

TEST_CASE("a fork waits until no thread is inside OpenBLAS", "[cpu]") {
    std::atomic<bool> left{false};
    std::promise<void> inside;
    const std::jthread caller{[&] {
        const ops::cpu::BlasTurn turn;
        inside.set_value();
        std::this_thread::sleep_for(20ms);
        left = true;
    }};
    inside.get_future().wait();
    const pid_t child = fork();
    if (child == 0) {
        _exit(left ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
}

TEST_CASE("a chain of large products uses every worker, up to the limit of OpenBLAS", "[cpu]") {
    const detail::ScopeExit restore{[limit = ops::cpu::blas_limit()] { ops::cpu::set_blas_limit(limit); }};
    const int limit = GENERATE(1, 0);
    const int expected = limit == 0 ? 3 : limit;
    ops::cpu::set_blas_limit(limit);
    Rig rig{{.workers = 3}};
    const Array a = rig.random({600, 600});
    const auto give_up = std::chrono::steady_clock::now() + 60s;
    do {
        matmul(a, a).wait();
    } while (ops::cpu::blas_peak() < expected && std::chrono::steady_clock::now() < give_up);
    CHECK(ops::cpu::blas_peak() == expected);
}

TEST_CASE("the target of a product may overlap its factors", "[matmul]") {
    const DType dtype = GENERATE(DType::float32, DType::float64);
    Rig rig;
    constexpr std::size_t side = 150;
    SECTION("all three are one") {
        const Array a = rig.random({side, side}, dtype);
        const Array expected = matmul(a, a, Transpose::b);
        matmul_into(a, a, a, Transpose::b);
        CHECK(distance(values_of(a), values_of(expected)) == 0);
    }
    SECTION("in part") {
        const Array all = rig.random({2 * side, side}, dtype);
        const Array expected = matmul(all.rows(0, side), all.rows(side, side));
        matmul_into(all.rows(70, side), all.rows(0, side), all.rows(side, side));
        CHECK(distance(values_of(all.rows(70, side)), values_of(expected)) == 0);
    }
}

TEST_CASE("a product takes shapes that are known only later", "[matmul]") {
    Rig rig;
    const Array x = rig.make({1, 2, 3, 4, 5, 6}, {3, 2});
    const Array kept = boolean_mask(x, greater(rig.make({1, 0, 1}, {3}), 0));
    const Array none = boolean_mask(x, greater(rig.make({0, 0, 0}, {3}), 0));

    const Array outer = matmul(kept, x, Transpose::b);
    CHECK(to_string(outer.shape()) == "(?, 3)");
    CHECK(to_string(outer.wait_shape()) == "(2, 3)");
    CHECK(values_of(outer) == std::vector<double>{5, 11, 17, 17, 39, 61});
    CHECK(values_of(matmul(kept, kept, Transpose::a)) == std::vector<double>{26, 32, 32, 40});
    CHECK(values_of(matmul(none, none, Transpose::a)) == std::vector<double>{0, 0, 0, 0});

    const Array wrong = matmul(x, kept, Transpose::a);
    CHECK(contains(message_of([&] { wrong.wait(); }), "(3, 2) and (2, 2)"));
    matmul_into(x, kept, rig.random({2, 2}));
    CHECK(contains(message_of([&] { x.wait(); }), "(3, 2) and (2, 2)"));
}

TEST_CASE("a product refuses what does not match, at the call", "[matmul]") {
    Rig rig;
    const Array a = rig.random({2, 3});
    CHECK(contains(refusal([&] { return matmul(a, rig.random({4, 5})); }), "(2, 3) and (4, 5)"));
    CHECK(contains(refusal([&] { return matmul(a, a); }), "matmul (matmul_test.cpp:"));
    CHECK(contains(refusal([&] { return matmul(a, rig.random({3})); }), "(2, 3) and (3,)"));
    CHECK(contains(refusal([&] {
                       return matmul(a, rig.random({3, 2}, DType::float32));
                   }),
                   "float64 (2, 3) and float32 (3, 2)"));
    CHECK(contains(refusal([&] { return matmul(rig.labels({1}), rig.labels({1})); }), "int32"));
    CHECK(contains(refusal([&] { return matmul(a, Array{}); }), "empty"));
    CHECK(contains(refusal([&] { matmul_into(a, a, a, Transpose::b); }), "(2, 3) and (2, 2)"));
}

}  // namespace
}  // namespace rwflow::test
