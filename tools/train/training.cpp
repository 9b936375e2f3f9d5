#include "tools/train/training.hpp"

#include <chrono>
#include <cmath>
#include <rwflow/ops/operators.hpp>

#include "tools/cli/progress.hpp"

namespace rwflow::train {
namespace {

using Clock = std::chrono::steady_clock;
using ops::Array;

/// Steps are pushed in runs of so many, one run ahead of the workers. Each wake-up of the pusher disturbs one.
constexpr std::size_t steps_per_run = 32;

// No sample of an IDX file can fail, so nothing need wait for a batch.
ops::LoaderOptions loading(const Settings& settings, std::size_t epochs, bool shuffle) {
    return {.batch_size = settings.batch_size,
            .epochs = epochs,
            .seed = settings.seed,
            .shuffle = shuffle,
            .prefetch = 1,
            .device = settings.device,
            .wait = false};
}

}  // namespace

std::vector<Epoch> fit(Storage& storage, Perceptron& network, const ops::Dataset& data, const Settings& settings) {
    cli::Progress progress{"training"};
    auto start = Clock::now();
    ops::Loader loader{storage, data, loading(settings, settings.epochs, true)};
    const auto steps = static_cast<double>(loader.batches_per_epoch() * settings.epochs);
    std::size_t step = 0;
    std::vector<Epoch> epochs;
    while (epochs.size() < settings.epochs && (epochs.empty() || std::isfinite(epochs.back().mean_loss))) {
        const Array totals =
            full(storage, {std::min(settings.batch_size, data.size)}, 0, ops::DType::float32, settings.device);
        Array last_run;
        for (std::size_t left = loader.batches_per_epoch(); left != 0; --left, ++step) {
            const ops::Batch batch = loader.next().value();
            ops::Sgd sgd = settings.sgd;
            sgd.learning_rate *= 1 - static_cast<double>(step) / steps;
            const Array losses = network.learn(batch.arrays[0], batch.arrays[1], sgd);
            totals.rows(0, batch.samples.size()) += losses;
            if (step % steps_per_run == 0) {
                if (const Array earlier = std::exchange(last_run, losses)) {
                    earlier.wait();
                    progress.show(static_cast<double>(step - steps_per_run), steps);
                }
            }
        }
        const double mean_loss = sum(totals).item<float>() / static_cast<double>(data.size);
        network.wait();
        const auto end = Clock::now();
        epochs.push_back({mean_loss, std::chrono::duration<double>{end - std::exchange(start, end)}.count()});
        progress.show(static_cast<double>(step), steps);
    }
    return epochs;
}

double accuracy(Storage& storage, const Perceptron& network, const ops::Dataset& data, const Settings& settings) {
    ops::Loader loader{storage, data, loading(settings, 1, false)};
    const Array right = full(storage, {}, 0, ops::DType::float64, settings.device);
    while (const std::optional<ops::Batch> batch = loader.next()) {
        right += cast(sum(equal(network.classify(batch->arrays[0]), batch->arrays[1])), ops::DType::float64);
    }
    return right.item<double>() / static_cast<double>(data.size);
}

}  // namespace rwflow::train
