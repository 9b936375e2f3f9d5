#include <algorithm>
#include <functional>
#include <numeric>

#include "tests/ops/layers_rig.hpp"

namespace rwflow::test {
namespace {

using ops::Activation;
using ops::Dense;
using ops::Loss;
using Values = std::vector<double>;

/// Central differences of `loss` in each element of `array`.
Values slopes(Rig& rig, const Array& array, const std::function<double()>& loss) {
    constexpr double step = 1e-6;
    const Values start = values_of(array);
    Values found;
    for (std::size_t at = 0; at < start.size(); ++at) {
        const auto shifted = [&](double shift) {
            Values moved = start;
            moved[at] += shift;
            assign(array, rig.make(moved, array.shape()));
            return loss();
        };
        found.push_back((shifted(step) - shifted(-step)) / (2 * step));
    }
    assign(array, rig.make(start, array.shape()));
    return found;
}

TEST_CASE("gradients agree with finite differences", "[layers]") {
    const bool softmax = GENERATE(true, false);
    Rig rig;
    const Array x = rig.random({5, 3});
    const Dense first{rig.random({3, 7}), rig.random({7})};
    const Dense second{rig.random({7, 4}), rig.random({4})};
    const Array target = softmax ? rig.labels({3, 0, 1, 1, 2}) : rig.random({5, 4});
    const auto judge = [&](const Array& hidden) {
        const Array y = dense(hidden, second);
        return softmax ? softmax_cross_entropy(y, target) : euclidean_loss(y, target);
    };
    const auto loss = [&] { return mean(judge(dense(x, first, Activation::relu)).values).item<double>(); };

    const Array hidden = dense(x, first, Activation::relu);
    const Array dy = judge(hidden).gradient;
    const Array dh = dense_input_gradient(hidden, second, dy, Activation::relu);
    const Dense of_second = dense_gradient(hidden, dy);
    const Dense of_first = dense_gradient(x, dh);
    const Array dx = dense_input_gradient(x, first, dh);

    const Values active = values_of(hidden);
    CHECK(std::ranges::count(active, 0.0) > 5);
    CHECK(std::ranges::count(active, 0.0) < 30);
    for (const auto& [array, gradient] : {std::pair{x, dx},
                                          {first.weights, of_first.weights},
                                          {first.bias, of_first.bias},
                                          {second.weights, of_second.weights},
                                          {second.bias, of_second.bias}}) {
        CHECK(distance(values_of(gradient), slopes(rig, array, loss)) < 1e-8);
    }
}

TEST_CASE("fused operators give the bits of their parts", "[layers]") {
    const DType dtype = GENERATE(DType::float32, DType::float64);
    const std::size_t samples = GENERATE(0, 1, 133);
    Rig rig;
    const Array x = rig.random({samples, 141}, dtype);
    const Array dy = rig.random({samples, 83}, dtype);
    const Dense layer{rig.random({141, 83}, dtype), rig.random({83}, dtype)};
    const auto same = [](const Array& a, const Array& b) { return distance(values_of(a), values_of(b)) == 0; };

    const Array sums = matmul(x, layer.weights) + layer.bias;
    CHECK(same(dense(x, layer), sums));
    CHECK(same(dense(x, layer, Activation::relu), relu(sums)));
    CHECK(same(dense_input_gradient(x, layer, dy, Activation::relu),
               relu_gradient(x, matmul(dy, layer.weights, ops::Transpose::b))));

    const ops::Sgd sgd{.learning_rate = 0.1, .momentum = 0.9};
    const Dense velocity{rig.random({141, 83}, dtype), rig.random({83}, dtype)};
    const Dense other{copy(layer.weights), copy(layer.bias)};
    const Dense other_velocity{copy(velocity.weights), copy(velocity.bias)};
    const Dense gradient = dense_gradient(x, dy);
    dense_sgd_step(layer, velocity, x, dy, sgd);
    sgd_step(other.weights, other_velocity.weights, gradient.weights, sgd);
    sgd_step(other.bias, other_velocity.bias, gradient.bias, sgd);
    CHECK(same(layer.weights, other.weights));
    CHECK(same(layer.bias, other.bias));
    CHECK(same(velocity.weights, other_velocity.weights));
    CHECK(same(velocity.bias, other_velocity.bias));
}

TEST_CASE("ReLU keeps what is positive, and NaN", "[layers]") {
    const DType dtype = GENERATE(DType::float32, DType::float64);
    Rig rig;
    const Array x = rig.random({70'001}, dtype);
    Values expected = values_of(x);
    std::ranges::for_each(expected, [](double& value) { value = std::max(value, 0.0); });
    CHECK(distance(values_of(relu(x)), expected) == 0);
    relu_in_place(x);
    CHECK(distance(values_of(x), expected) == 0);

    CHECK(std::isnan(values_of(relu(rig.make({NAN}, {}, dtype))).at(0)));
    CHECK(values_of(relu(rig.random({0, 4}, dtype))).empty());
    CHECK(values_of(relu_gradient(rig.make({-1, 0, 2}, {3}, dtype), rig.make({5, 6, 7}, {3}, dtype))) ==
          Values{0, 0, 7});
}

TEST_CASE("the losses have their textbook values", "[layers]") {
    const DType dtype = GENERATE(DType::float32, DType::float64);
    Rig rig;
    // The last two rows would overflow without the shift by their maximum.
    const Loss softmax = softmax_cross_entropy(rig.make({0, std::log(3.0), 1000, 1000, -1000, 1000}, {3, 2}, dtype),
                                               rig.labels({1, 0, 0}));
    CHECK(distance(values_of(softmax.values), {std::log(4.0 / 3), std::log(2.0), 2000}) < 1e-6);
    CHECK(distance(values_of(softmax.gradient * 3), {0.25, -0.25, -0.5, 0.5, -1, 1}) < 1e-6);

    const Loss euclidean = euclidean_loss(rig.make({3, 4, 1, 1}, {2, 2}, dtype), rig.make({0, 0, 1, 3}, {2, 2}, dtype));
    CHECK(values_of(euclidean.values) == Values{12.5, 2});
    CHECK(values_of(euclidean.gradient) == Values{1.5, 2, 0, -1});

    CHECK(values_of(softmax_cross_entropy(rig.random({0, 3}, dtype), rig.labels({})).gradient).empty());
    CHECK(values_of(euclidean_loss(rig.random({2, 0}, dtype), rig.random({2, 0}, dtype)).values) == Values{0, 0});
}

TEST_CASE("a label outside the classes does not pass unnoticed", "[layers]") {
    const std::int32_t label = GENERATE(-1, 3, INT32_MAX);
    Rig rig;
    const Loss loss = softmax_cross_entropy(rig.random({2, 3}), rig.labels({0, label}));
    if (rig.device.is_gpu()) {
        CHECK(std::isfinite(values_of(loss.values).at(0)));
        CHECK(std::isnan(values_of(loss.values).at(1)));
        CHECK(std::isnan(values_of(loss.gradient).at(5)));
    } else {
        CHECK(contains(message_of([&] { loss.gradient.wait(); }),
                       "sample 1 has the label " + std::to_string(label) + ", but there are 3 classes"));
    }
}

TEST_CASE("SGD gathers momentum", "[layers]") {
    Rig rig;
    const Array parameter = rig.make({1, 2}, {2});
    const Array velocity = rig.make({0, 0}, {2});
    for (int step = 0; step < 2; ++step) {
        sgd_step(parameter, velocity, rig.make({4, -8}, {2}), {.learning_rate = 0.25, .momentum = 0.5});
    }
    CHECK(values_of(velocity) == Values{6, -12});
    CHECK(values_of(parameter) == Values{-1.5, 7});
}

TEST_CASE("a velocity stops before it is subnormal", "[layers]") {
    Rig rig;
    const Array velocity = ops::full(rig.storage, {19}, 0x1p-120, DType::float32, rig.device);
    sgd_step(rig.random({19}, DType::float32), velocity, velocity * 0, {.momentum = 0x1p-10});
    CHECK(values_of(velocity) == Values(19, 0.0));
}

TEST_CASE("a step may take its gradient from what it changes", "[layers]") {
    Rig rig;
    const ops::Sgd sgd{.learning_rate = 1};
    const Array all = rig.make({1, 2, 4, 8}, {4});
    sgd_step(all.rows(1, 3), rig.make({0, 0, 0}, {3}), all.rows(0, 3), sgd);
    CHECK(values_of(all) == Values{1, 1, 2, 4});

    const Dense layer{rig.random({90, 90}, DType::float32), rig.random({90}, DType::float32)};
    const Array expected = layer.weights - matmul(layer.weights, layer.weights, ops::Transpose::a);
    dense_sgd_step(layer, rig.zeros_like(layer), layer.weights, layer.weights, sgd);
    CHECK(distance(values_of(layer.weights), values_of(expected)) == 0);
}

TEST_CASE("Xavier's weights fill their range evenly", "[layers]") {
    Rig rig;
    const Values weights = values_of(xavier(rig.storage, {400, 200}, ops::RandomKey{7}, DType::float64, rig.device));
    const auto [low, high] = std::ranges::minmax(weights);
    CHECK((low >= -0.1 && low < -0.099 && high > 0.099 && high < 0.1));
    const double squares = std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
    CHECK(squares / 80'000 == Approx(2.0 / 600).epsilon(0.02));
    CHECK(values_of(xavier(rig.storage, {0, 0}, ops::RandomKey{})).empty());
}

TEST_CASE("a whole step takes a batch whose size is known only later", "[layers]") {
    Rig rig;
    const Array x = rig.random({9, 4});
    const Array labels = rig.labels({0, 1, 2, 0, 1, 2, 0, 1, 2});
    const Dense start{rig.random({4, 3}), rig.random({3})};
    const auto train = [&](const Array& batch, const Array& wanted) {
        const Dense layer{copy(start.weights), copy(start.bias)};
        const Array y = dense(batch, layer);
        relu_in_place(y);
        const Array dy = relu_gradient(y, softmax_cross_entropy(relu(y), wanted).gradient);
        const Array dx = dense_input_gradient(batch, layer, dy);
        dense_sgd_step(layer, rig.zeros_like(layer), batch, dy, {});
        return std::tuple{values_of(layer.weights), values_of(layer.bias), values_of(euclidean_loss(dx, batch).values)};
    };
    CHECK((train(rig.late(x), rig.late(labels)) == train(x, labels)));

    const Loss wrong = softmax_cross_entropy(rig.late(x), rig.labels({0}));
    CHECK(contains(message_of([&] { wrong.values.wait(); }), "(9, 4) and (1,)"));
}

TEST_CASE("layers refuse what does not match, at the call", "[layers]") {
    Rig rig;
    const Array x = rig.random({5, 3});
    const Array dy = rig.random({5, 2});
    const Dense layer{rig.random({3, 2}), rig.random({2})};
    const Dense velocity = rig.zeros_like(layer);
    const Values before = values_of(layer.weights);

    CHECK(contains(refusal([&] { return dense(dy, layer); }), "(5, 2) and (3, 2)"));
    CHECK(contains(refusal([&] { return dense(x, {layer.weights, rig.random({3})}); }), "(3, 2) and (3,)"));
    CHECK(contains(refusal([&] { return dense(rig.random({5, 3}, DType::float32), layer); }), "float32 (5, 3)"));
    CHECK(contains(refusal([&] { return dense_gradient(x, layer.weights); }), "(5, 3) and (3, 2)"));
    CHECK(contains(refusal([&] { return dense_input_gradient(x, layer, x); }), "(5, 2) and (5, 3)"));
    CHECK(contains(refusal([&] { return relu_gradient(x, dy); }), "(5, 3) and (5, 2)"));
    CHECK(contains(refusal([&] { return relu(rig.labels({1})); }), "int32"));
    CHECK(contains(refusal([&] { return euclidean_loss(x, dy); }), "(5, 3) and (5, 2)"));
    CHECK(contains(refusal([&] { return softmax_cross_entropy(x, rig.labels({1})); }), "(5, 3) and (1,)"));
    CHECK(contains(refusal([&] { return softmax_cross_entropy(x, rig.random({5})); }), "not int32"));
    CHECK(contains(refusal([&] { return xavier(rig.storage, {3}, ops::RandomKey{}); }), "(3,)"));
    CHECK(contains(refusal([&] { sgd_step(x, copy(x), dy, {}); }), "(5, 3) and (5, 2)"));
    CHECK(contains(refusal([&] { sgd_step(x, x, copy(x), {}); }), "overlaps"));
    CHECK(contains(refusal([&] { dense_sgd_step(layer, velocity, x, dy, {.learning_rate = NAN}); }), "finite"));
    CHECK(contains(refusal([&] { dense_sgd_step(layer, {velocity.weights, x}, x, dy, {}); }), "(2,) and (5, 3)"));
    CHECK(values_of(layer.weights) == before);
}

}  // namespace
}  // namespace rwflow::test
