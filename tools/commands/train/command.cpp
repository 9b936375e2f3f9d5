// rwflow train: its options, the checks of its data, and its report.
#include "tools/cli/command.hpp"

#include <fmt/format.h>

#include <climits>
#include <cmath>
#include <filesystem>
#include <rwflow/engine.hpp>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/text.hpp"
#include "engine/base/units.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/report.hpp"
#include "tools/commands/train/data_parallel.hpp"
#include "tools/commands/train/training.hpp"

namespace rwflow::train {
namespace {

using workloads::report_line;

constexpr const char* fashion_mnist = "/usr/share/datasets/fashion-mnist";
constexpr int max_size = 1 << 20;
constexpr double default_learning_rate = 0.1;
constexpr double momentum = 0.9;

void check_alike(const ops::Dataset& training, const ops::Dataset& test) {
    const std::string start = "cannot test on " + detail::quote(test.name) + ": ";
    if (training.fields[0].shape != test.fields[0].shape) {
        throw std::invalid_argument{
            fmt::format("{}its samples have the shape {}, and those for training {}. Give files of one data set.",
                        start, to_string(test.fields[0].shape), to_string(training.fields[0].shape))};
    }
    if (test.classes.size() > training.classes.size()) {
        throw std::invalid_argument{
            fmt::format("{}it has the label {}, and the labels for training end at {}. Give files of one data set.",
                        start, test.classes.back(), training.classes.back())};
    }
}

// The kernel would grant the memory, and kill the process when it is touched.
void check_fits(const Sizes& sizes, std::size_t batch_size) {
    const auto widths = static_cast<double>(sizes.inputs + sizes.classes);
    const auto hidden = static_cast<double>(sizes.hidden);
    const double bytes = 2 * sizeof(float) * (hidden * widths + static_cast<double>(batch_size) * (hidden + widths));
    if (bytes > static_cast<double>(detail::granted_memory_bytes())) {
        throw std::invalid_argument{
            fmt::format("cannot train a network of {} -> {} -> {} at batch {}: it needs {}, more than the machine has. "
                        "Lower --hidden or --batch.",
                        sizes.inputs, sizes.hidden, sizes.classes, batch_size, detail::size_text(bytes))};
    }
}

void add_epochs(cli::Result& result, const std::vector<Epoch>& epochs) {
    cli::Json losses = cli::Json::array();
    cli::Json seconds = cli::Json::array();
    for (const Epoch& epoch : epochs) {
        losses.emplace_back(epoch.mean_loss);
        seconds.emplace_back(epoch.seconds);
        result.text += report_line(fmt::format("epoch {}", losses.size()),
                                   fmt::format("loss {:.4f} in {:.3f} s", epoch.mean_loss, epoch.seconds));
    }
    result.json["epoch_losses"] = std::move(losses);
    result.json["epoch_seconds"] = std::move(seconds);
}

/// Fails the result unless the digests are all the same.
void add_rank_digests(cli::Result& result, const std::vector<std::uint64_t>& digests) {
    cli::Json texts = cli::Json::array();
    for (const std::uint64_t digest : digests) {
        if (digest != digests.front()) {
            result.failure = fmt::format(
                "the weights of rank {} differ from those of rank 0. Give all ranks the same data, options and kind of "
                "device.",
                texts.size());
        }
        texts.emplace_back(fmt::format("{:016x}", digest));
    }
    if (!texts.empty()) {
        result.json["rank_weights_digests"] = std::move(texts);
    }
}

class TrainCommand final : public cli::Command {
public:
    void declare(CLI::App& app) override {
        app.add_option("--data", folder_,
                       fmt::format("A folder of IDX files, packed or not (default: {})", fashion_mnist))
            ->type_name("DIR");
        app.add_option("--epochs", epochs_, fmt::format("Passes over the data (default: {})", epochs_))
            ->type_name("N")
            ->transform(cli::within(1, max_size));
        app.add_option("--seed", seed_, "Decides the first weights and the order of the samples (default: 0)")
            ->type_name("S")
            ->transform(cli::within(0, INT_MAX));
        cli::add_workers_option(app, options_.workers);
        cli::add_trace_option(app, options_.trace);
        app.add_option("--device", device_, "cpu, or a GPU such as cuda:0 (default: cpu)")->type_name("NAME");
        app.add_option("--batch", batch_, fmt::format("Samples in a step (default: {})", batch_))
            ->type_name("N")
            ->transform(cli::within(1, max_size));
        app.add_option("--hidden", hidden_, fmt::format("Units of the hidden layer (default: {})", hidden_))
            ->type_name("N")
            ->transform(cli::within(1, max_size));
        app.add_option("--learning-rate", learning_rate_,
                       fmt::format("Of the first step; it falls evenly to 0 (default: {:g})", default_learning_rate))
            ->type_name("X")
            ->transform(cli::within<double>(0, 1000));
    }

    cli::Result run() override {
        workloads::stop_openblas_threads();
        const ranks::Ranks* const ranks = ranks::Ranks::current;
        Engine engine = ranks != nullptr ? ranks->engine(options_) : Engine{options_};
        const std::string device = ranks != nullptr && device_ ? ranks->own_device(*device_) : device_.value_or("cpu");
        const Settings settings{.epochs = static_cast<std::size_t>(epochs_),
                                .batch_size = static_cast<std::size_t>(batch_),
                                .seed = static_cast<std::uint64_t>(seed_),
                                .sgd = {learning_rate_.value_or(default_learning_rate), momentum},
                                .device = engine.device(device)};
        const ops::Dataset training = idx_folder(folder(), ops::Split::train);
        const ops::Dataset test = idx_folder(folder(), ops::Split::test);
        check_alike(training, test);
        const Sizes sizes{training.fields[0].shape.size(), static_cast<std::size_t>(hidden_), training.classes.size()};
        check_fits(sizes, std::min(settings.batch_size, std::max(training.size, test.size)));

        Storage storage{engine};
        Perceptron network{storage, sizes, settings.seed, settings.device};
        std::vector<Epoch> epochs;
        const std::vector<std::uint64_t> rank_digests = on_all_ranks(engine, storage, settings.device, network, [&] {
            epochs = fit(engine, storage, network, training, settings);
        });
        cli::Result result{.text = fmt::format("Perceptron {} -> {} -> {} on {} samples, on {} with {}{}", sizes.inputs,
                                               sizes.hidden, sizes.classes, training.size, device, engine.workers(),
                                               engine.workers() == 1 ? " worker\n" : " workers\n"),
                           .json = {{"device", device},
                                    {"workers", engine.workers()},
                                    {"layer_sizes", cli::Json::array({sizes.inputs, sizes.hidden, sizes.classes})},
                                    {"train_samples", training.size},
                                    {"test_samples", test.size}}};
        add_epochs(result, epochs);
        if (!std::isfinite(epochs.back().mean_loss)) {
            result.failure = fmt::format(
                "training has diverged: the loss of epoch {} is not finite. Lower --learning-rate, or look for huge "
                "values or NaN in the data.",
                epochs.size());
            return result;
        }

        const double test_accuracy = accuracy(storage, network, test, settings);
        const std::string digest = fmt::format("{:016x}", network.digest());
        result.text += report_line("test accuracy", fmt::format("{:.2f}% of {}", 100 * test_accuracy, test.size)) +
                       report_line("weights digest", digest);
        result.json.update({{"test_accuracy", test_accuracy}, {"weights_digest", digest}});
        add_rank_digests(result, rank_digests);
        return result;
    }

private:
    [[nodiscard]] std::string folder() const {
        if (std::error_code ignored; !folder_ && !std::filesystem::exists(fashion_mnist, ignored)) {
            throw std::invalid_argument{fmt::format(
                "cannot find Fashion-MNIST in {}. Install Debian's dataset-fashion-mnist, or give --data DIR.",
                fashion_mnist)};
        }
        return folder_.value_or(fashion_mnist);
    }

    std::optional<std::string> folder_;
    std::optional<std::string> device_;
    std::optional<double> learning_rate_;
    int epochs_ = 5;
    int seed_ = 0;
    Options options_;
    int batch_ = 128;
    int hidden_ = 256;
};

const cli::Registration train_command{"train", "Train a perceptron on Fashion-MNIST, or on other IDX files",
                                      "rwflow train\n"
                                      "rwflow train --data mnist --epochs 10 --hidden 512 --json\n"
                                      "rwflow train --device cuda:0",
                                      cli::make<TrainCommand>};

}  // namespace
}  // namespace rwflow::train
