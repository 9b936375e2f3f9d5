// A small framework on rwflow: matrices that are computed in the background, automatic differentiation, and a network
// that learns with them. It has no thread and no lock of its own, and waits only to print.
#include <algorithm>
#include <cmath>
#include <functional>
#include <iostream>
#include <random>
#include <rwflow/rwflow.hpp>
#include <stdexcept>
#include <vector>

namespace tiny {

using In = rwflow::View<const float>;
using Out = rwflow::View<float>;

// A handle. Its buffers are freed when the last copy is gone and their operations have ended.
struct Matrix {
    std::size_t rows, columns;
    rwflow::Buffer<float> value, gradient;
};

class Session {
public:
    Matrix matrix(std::size_t rows, std::size_t columns, std::vector<float> values) {
        Matrix made = unwritten(rows, columns, "input");
        storage_.push([from = std::move(values)](Out to) { std::copy(from.begin(), from.end(), to.begin()); },
                      overwrite(made.value));
        return made;
    }

    Matrix product(const Matrix& a, const Matrix& b) {
        if (a.columns != b.rows) {
            throw std::invalid_argument{"product: the inner sizes differ"};
        }
        Matrix c = unwritten(a.rows, b.columns, "product");
        // Calls term(index in a, index in b, index in c) for each term of the product.
        const auto terms = [m = a.rows, k = a.columns, n = b.columns](auto term) {
            for (std::size_t i = 0; i < m * k; ++i) {
                for (std::size_t j = 0; j < n; ++j) {
                    term(i, i % k * n + j, i / k * n + j);
                }
            }
        };
        const auto forward = [=](In x, In y, Out z) {
            std::fill(z.begin(), z.end(), 0.0F);
            terms([&](auto i, auto j, auto k) { z[k] += x[i] * y[j]; });
        };
        storage_.push({.name = "product"}, forward, read(a.value), read(b.value), overwrite(c.value));
        tape_.emplace_back([=, this] {  // These two run in parallel.
            storage_.push([=](In dz, In y, Out dx) { terms([&](auto i, auto j, auto k) { dx[i] += dz[k] * y[j]; }); },
                          read(c.gradient), read(b.value), write(a.gradient));
            storage_.push([=](In dz, In x, Out dy) { terms([&](auto i, auto j, auto k) { dy[j] += dz[k] * x[i]; }); },
                          read(c.gradient), read(a.value), write(b.gradient));
        });
        return c;
    }

    Matrix tanh(const Matrix& a) {
        Matrix b = unwritten(a.rows, a.columns, "tanh");
        const auto forward = [](In x, Out y) {
            rwflow::parallel_for(
                0, x.size(), [&](std::size_t i) { y[i] = std::tanh(x[i]); }, 4096);
        };
        const auto backward = [](In dy, In y, Out dx) {
            for (std::size_t i = 0; i < dx.size(); ++i) {
                dx[i] += dy[i] * (1 - y[i] * y[i]);
            }
        };
        storage_.push({.name = "tanh"}, forward, read(a.value), overwrite(b.value));
        tape_.emplace_back([=, this] { storage_.push(backward, read(b.gradient), read(b.value), write(a.gradient)); });
        return b;
    }

    // Pushes the gradients of the mean squared error, back through all calls since the last time. Gives that error.
    Matrix differentiate(const Matrix& guess, const Matrix& truth) {
        if (guess.rows != truth.rows || guess.columns != truth.columns) {
            throw std::invalid_argument{"differentiate: the shapes differ"};
        }
        Matrix loss = unwritten(1, 1, "loss");
        const auto compare = [](In x, In y, Out dx, Out mean) {
            mean[0] = 0;
            for (std::size_t i = 0; i < x.size(); ++i) {
                mean[0] += (x[i] - y[i]) * (x[i] - y[i]) / x.size();
                dx[i] += 2 * (x[i] - y[i]) / x.size();
            }
        };
        storage_.push(compare, read(guess.value), read(truth.value), write(guess.gradient), overwrite(loss.value));
        for (; !tape_.empty(); tape_.pop_back()) {
            tape_.back()();
        }
        return loss;
    }

    // In place. The engine holds it back until all that was pushed before has read the old weights.
    void descend(const Matrix& weights, float rate) {
        const auto step = [rate](Out w, Out dw) {
            for (std::size_t i = 0; i < w.size(); ++i) {
                w[i] -= rate * std::exchange(dw[i], 0.0F);
            }
        };
        storage_.push({.name = "descend"}, step, write(weights.value), write(weights.gradient));
    }

    // The only call that waits. If an operation before it has failed, it throws that error.
    float at(const Matrix& a, std::size_t index) { return storage_.host_read(a.value)[index]; }

private:
    Matrix unwritten(std::size_t rows, std::size_t columns, std::string_view name) {
        Matrix made{rows, columns, storage_.buffer<float>(rows * columns, name),
                    storage_.buffer<float>(rows * columns)};
        storage_.push([](Out all) { std::fill(all.begin(), all.end(), 0.0F); }, overwrite(made.gradient));
        return made;
    }

    rwflow::Engine engine_;
    rwflow::Storage storage_{engine_, {.budget_bytes = 64 << 20}};
    std::vector<std::function<void()>> tape_;
};

}  // namespace tiny

int main() {
    tiny::Session session;
    std::mt19937 random{1};
    const auto weights = [&](std::size_t rows, std::size_t columns) {
        std::vector<float> values(rows * columns);
        std::generate(values.begin(), values.end(), [&] { return static_cast<float>(random() % 201) / 100 - 1; });
        return session.matrix(rows, columns, std::move(values));
    };
    // Exclusive or. The third input is a bias.
    const tiny::Matrix x = session.matrix(4, 3, {0, 0, 1, 0, 1, 1, 1, 0, 1, 1, 1, 1});
    const tiny::Matrix y = session.matrix(4, 1, {0, 1, 1, 0});
    const tiny::Matrix hidden = weights(3, 8), output = weights(8, 1);
    const auto network = [&] { return session.product(session.tanh(session.product(x, hidden)), output); };

    tiny::Matrix loss{};
    for (int step = 0; step < 1000; ++step) {
        loss = session.differentiate(network(), y);
        session.descend(hidden, 0.1F);
        session.descend(output, 0.1F);
    }
    const tiny::Matrix guess = network();
    for (std::size_t row = 0; row < 4; ++row) {
        std::cout << row / 2 << " xor " << row % 2 << " = " << std::lround(session.at(guess, row)) << '\n';
    }
    return session.at(loss, 0) < 1e-3F ? 0 : 1;
}
