// A small framework on rwflow: matrices that are computed in the background, automatic differentiation, and a network
// that learns with them. It has no thread and no lock of its own, and waits only to load its data and to print.
#include <algorithm>
#include <cmath>
#include <functional>
#include <iostream>
#include <random>
#include <rwflow/rwflow.hpp>
#include <stdexcept>
#include <vector>

namespace tiny {

using Grid = rwflow::Grid<float, 2>;
using In = rwflow::GridView<const float, 2>;
using Out = rwflow::GridView<float, 2>;

// A handle. Its memory is freed when the last copy or view is gone and their operations have ended.
struct Matrix {
    [[nodiscard]] std::size_t rows() const { return value.extent(0); }
    [[nodiscard]] std::size_t columns() const { return value.extent(1); }
    // A view of some rows: nothing is copied, and it is ordered only against what shares those rows.
    [[nodiscard]] Matrix batch(std::size_t first, std::size_t count) const {
        const Grid part = value.box({value.first(0) + first, 0}, {count, columns()});
        return {part, gradient.box(part)};
    }

    Grid value, gradient;
};

// Counts rows from the view's first.
auto& at(const auto& view, std::size_t row, std::size_t column) { return view(view.first(0) + row, column); }

void for_each(const auto& view, const auto& visit) {
    for (std::size_t i = 0; i < view.extent(0); ++i) {
        for (std::size_t j = 0; j < view.extent(1); ++j) {
            visit(i, j);
        }
    }
}

// A value that the backward pass will need as it is now.
class Saved {
public:
    explicit Saved(Grid value) : value_{std::move(value)} {}

    [[nodiscard]] const Grid& get() const {
        if (value_.writers_pushed() != writers_) {
            throw std::logic_error{"a matrix that a gradient needs has been changed in place"};
        }
        return value_;
    }

private:
    Grid value_;
    std::uint64_t writers_ = value_.writers_pushed();
};

class Session {
public:
    Matrix matrix(std::size_t rows, std::size_t columns, const std::vector<float>& values) {
        const rwflow::Buffer<float> all = storage_.buffer<float>(values.size(), "input");
        std::copy(values.begin(), values.end(), storage_.host_write(all).begin());
        return {Grid{all, {rows, columns}}, zeros(rows, columns)};
    }

    // The generator is an object, so the draws keep their push order.
    Matrix random(std::size_t rows, std::size_t columns) {
        Matrix made = zero_matrix(rows, columns, "weights");
        const auto draw = [](std::mt19937& generator, Out w) {
            for_each(w, [&](auto i, auto j) { at(w, i, j) = static_cast<float>(generator() % 201) / 100 - 1; });
        };
        storage_.push(draw, write(generator_), overwrite(made.value));
        return made;
    }

    Matrix product(const Matrix& a, const Matrix& b) {
        if (a.columns() != b.rows()) {
            throw std::invalid_argument{"product: the inner sizes differ"};
        }
        Matrix c = zero_matrix(a.rows(), b.columns(), "product");
        // Calls term(x, y, z) with the three elements of each term of z = x y.
        static constexpr auto terms = [](auto x, auto y, auto z, auto term) {
            for_each(x, [&](auto i, auto k) {
                for (std::size_t j = 0; j < z.extent(1); ++j) {
                    term(at(x, i, k), at(y, k, j), at(z, i, j));
                }
            });
        };
        const auto forward = [](In x, In y, Out z) { terms(x, y, z, [](float p, float q, float& r) { r += p * q; }); };
        const auto to_a = [](Out dx, In y, In dz) { terms(dx, y, dz, [](float& p, float q, float r) { p += q * r; }); };
        const auto to_b = [](In x, Out dy, In dz) { terms(x, dy, dz, [](float p, float& q, float r) { q += p * r; }); };
        storage_.push({.name = "product"}, forward, read(a.value), read(b.value), write(c.value));
        tape_.emplace_back([=, this, x = Saved{a.value}, y = Saved{b.value}] {  // These two run in parallel.
            storage_.push(to_a, write(a.gradient), read(y.get()), read(c.gradient));
            storage_.push(to_b, read(x.get()), write(b.gradient), read(c.gradient));
        });
        return c;
    }

    Matrix tanh(const Matrix& a) {
        Matrix b = zero_matrix(a.rows(), a.columns(), "tanh");
        const auto forward = [](In x, Out y) {
            for_each(x, [&](auto i, auto j) { at(y, i, j) = std::tanh(at(x, i, j)); });
        };
        const auto backward = [](In dy, In y, Out dx) {
            for_each(y, [&](auto i, auto j) { at(dx, i, j) += at(dy, i, j) * (1 - at(y, i, j) * at(y, i, j)); });
        };
        storage_.push({.name = "tanh"}, forward, read(a.value), overwrite(b.value));
        tape_.emplace_back([=, this, y = Saved{b.value}] {
            storage_.push(backward, read(b.gradient), read(y.get()), write(a.gradient));
        });
        return b;
    }

    // Pushes the gradients of the mean squared error, back through all calls since the last time. Gives that error.
    rwflow::Object<float> differentiate(const Matrix& guess, const Matrix& truth) {
        if (guess.value.extents() != truth.value.extents()) {
            throw std::invalid_argument{"differentiate: the shapes differ"};
        }
        const auto compare = [count = static_cast<float>(guess.value.size())](In x, In y, Out dx) {
            float mean = 0;
            for_each(x, [&](auto i, auto j) {
                const float error = at(x, i, j) - at(y, i, j);
                mean += error * error / count;
                at(dx, i, j) += 2 * error / count;
            });
            return mean;
        };
        rwflow::Object<float> loss =
            storage_.submit({.name = "loss"}, compare, read(guess.value), read(truth.value), write(guess.gradient));
        for (auto steps = std::exchange(tape_, {}); !steps.empty(); steps.pop_back()) {
            steps.back()();
        }
        return loss;
    }

    // In place. The engine holds it back until all that was pushed before has read the old weights.
    void descend(const Matrix& weights, float rate) {
        const auto step = [rate](Out w, Out dw) {
            for_each(w, [&](auto i, auto j) { at(w, i, j) -= rate * std::exchange(at(dw, i, j), 0.0F); });
        };
        storage_.push({.name = "descend"}, step, write(weights.value), write(weights.gradient));
    }

    // These wait. If an operation before them has failed, they throw that error.
    float get(const Matrix& a, std::size_t row, std::size_t column) {
        return storage_.host_read(a.value)(a.value.first(0) + row, column);
    }
    float get(const rwflow::Object<float>& number) { return *storage_.host_read(number); }

private:
    // It takes no memory until it is used, and so a gradient takes none during the forward pass.
    Grid zeros(std::size_t rows, std::size_t columns, std::string_view name = "gradient") {
        return {storage_.zeros<float>(rows * columns, name), {rows, columns}};
    }
    Matrix zero_matrix(std::size_t rows, std::size_t columns, std::string_view name) {
        return {zeros(rows, columns, name), zeros(rows, columns)};
    }

    rwflow::Engine engine_;
    rwflow::Storage storage_{engine_, {.budget_bytes = 64 << 20}};
    rwflow::Object<std::mt19937> generator_ = storage_.object(std::mt19937{1}, "generator");
    std::vector<std::function<void()>> tape_;
};

}  // namespace tiny

int main() {
    tiny::Session session;
    // Exclusive or. The third input is a bias.
    const tiny::Matrix x = session.matrix(4, 3, {0, 0, 1, 0, 1, 1, 1, 0, 1, 1, 1, 1});
    const tiny::Matrix y = session.matrix(4, 1, {0, 1, 1, 0});
    const tiny::Matrix hidden = session.random(3, 8), output = session.random(8, 1);
    const auto network = [&](const tiny::Matrix& inputs) {
        return session.product(session.tanh(session.product(inputs, hidden)), output);
    };

    rwflow::Object<float> loss;
    for (std::size_t step = 0; step < 1000; ++step) {
        const std::size_t first = step % 2 * 2;
        loss = session.differentiate(network(x.batch(first, 2)), y.batch(first, 2));
        session.descend(hidden, 0.1F);
        session.descend(output, 0.1F);
    }
    const tiny::Matrix guess = network(x);
    for (std::size_t row = 0; row < 4; ++row) {
        std::cout << row / 2 << " xor " << row % 2 << " = " << std::lround(session.get(guess, row, 0)) << '\n';
    }

    // A step between the forward and the backward pass would give wrong gradients. It is found without a wait.
    session.descend(output, 0.1F);
    try {
        session.differentiate(guess, y);
    } catch (const std::logic_error&) {
        return session.get(loss) < 1e-3F ? 0 : 1;
    }
    return 1;
}
