#include "tools/commands/train/training.hpp"

#include <chrono>
#include <cmath>
#include <rwflow/ops/operators.hpp>

#include "tools/cli/progress.hpp"
#include "tools/commands/train/steps.hpp"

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

std::vector<Epoch> fit(Engine& engine, Storage& storage, const Perceptron& network, const ops::Dataset& data,
                       const Settings& settings) {
    cli::Progress progress{"training"};
    auto start = Clock::now();
    ops::Loader loader{storage, data, loading(settings, settings.epochs, true)};
    const auto step_count = static_cast<double>(loader.batches_per_epoch() * settings.epochs);
    const Array totals =
        empty(storage, {std::min(settings.batch_size, data.size)}, ops::DType::float32, settings.device);
    Steps steps{engine, network, totals, settings.sgd, data.size, settings.epochs};
    std::size_t step = 0;
    std::vector<Epoch> epochs;
    while (epochs.size() < settings.epochs && (epochs.empty() || std::isfinite(epochs.back().mean_loss))) {
        fill(totals, 0);
        Group run = engine.group();
        Group last_run;
        for (std::size_t left = loader.batches_per_epoch(); left != 0; --left, ++step) {
            steps.take(loader.next().value(), run);
            if (step % steps_per_run == 0) {
                std::exchange(last_run, std::exchange(run, engine.group())).wait();
                progress.show(static_cast<double>(step - std::min(step, steps_per_run)), step_count);
            }
        }
        const double mean_loss = sum(totals).item<float>() / static_cast<double>(data.size);
        network.wait();
        const auto end = Clock::now();
        epochs.push_back({mean_loss, std::chrono::duration<double>{end - std::exchange(start, end)}.count()});
        progress.show(static_cast<double>(step), step_count);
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
