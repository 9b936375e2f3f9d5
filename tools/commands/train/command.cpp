// rwflow train: its options, the checks of its data, and its report.
#include "tools/cli/command.hpp"

#include <climits>
#include <cmath>
#include <filesystem>
#include <rwflow/engine.hpp>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/text.hpp"
#include "tools/cli/concat.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/report.hpp"
#include "tools/commands/train/data_parallel.hpp"
#include "tools/commands/train/training.hpp"

namespace rwflow::train {
namespace {

using cli::concat;
using cli::fixed;
using workloads::report_line;

constexpr const char* fashion_mnist = "/usr/share/datasets/fashion-mnist";
constexpr int max_size = 1 << 20;
constexpr double default_learning_rate = 0.1;
constexpr double momentum = 0.9;

void check_alike(const ops::Dataset& training, const ops::Dataset& test) {
    const std::string start = "cannot test on " + detail::quote(test.name) + ": ";
    if (training.fields[0].shape != test.fields[0].shape) {
        throw std::invalid_argument{concat(start, "its samples have the shape ", to_string(test.fields[0].shape),
                                           ", and those for training ", to_string(training.fields[0].shape),
                                           ". Give files of one data set.")};
    }
    if (test.classes.size() > training.classes.size()) {
        throw std::invalid_argument{concat(start, "it has the label ", test.classes.back(),
                                           ", and the labels for training end at ", training.classes.back(),
                                           ". Give files of one data set.")};
    }
}

// The kernel would grant the memory, and kill the process when it is touched.
void check_fits(const Sizes& sizes, std::size_t batch_size) {
    const auto widths = static_cast<double>(sizes.inputs + sizes.classes);
    const auto hidden = static_cast<double>(sizes.hidden);
    const double bytes = 2 * sizeof(float) * (hidden * widths + static_cast<double>(batch_size) * (hidden + widths));
    if (bytes > static_cast<double>(detail::granted_memory_bytes())) {
        throw std::invalid_argument{concat("cannot train a network of ", sizes.inputs, " -> ", sizes.hidden, " -> ",
                                           sizes.classes, " at batch ", batch_size, ": it needs ",
                                           fixed(bytes / (1 << 30), 1),
                                           " GiB, more than the machine has. Lower --hidden or --batch.")};
    }
}

void add_epochs(cli::Result& result, const std::vector<Epoch>& epochs) {
    cli::Json::Array losses;
    cli::Json::Array seconds;
    for (const Epoch& epoch : epochs) {
        losses.emplace_back(epoch.mean_loss);
        seconds.emplace_back(epoch.seconds);
        result.text += report_line(concat("epoch ", losses.size()),
                                   concat("loss ", fixed(epoch.mean_loss, 4), " in ", fixed(epoch.seconds, 3), " s"));
    }
    result.json.emplace_back("epoch_losses", std::move(losses));
    result.json.emplace_back("epoch_seconds", std::move(seconds));
}

class TrainCommand final : public cli::Command {
public:
    void declare(cli::Arguments& arguments) override {
        arguments.text("--data", "DIR", concat("A folder of IDX files, packed or not (default: ", fashion_mnist, ")"),
                       folder_);
        arguments.integer("--epochs", "N", concat("Passes over the data (default: ", epochs_, ")"), epochs_, 1,
                          max_size);
        arguments.integer("--seed", "S", "Decides the first weights and the order of the samples (default: 0)", seed_,
                          0, INT_MAX);
        arguments.workers(options_.workers);
        arguments.trace(options_.trace);
        arguments.text("--device", "NAME", "cpu, or a GPU such as cuda:0 (default: cpu)", device_);
        arguments.integer("--batch", "N", concat("Samples in a step (default: ", batch_, ")"), batch_, 1, max_size);
        arguments.integer("--hidden", "N", concat("Units of the hidden layer (default: ", hidden_, ")"), hidden_, 1,
                          max_size);
        arguments.number("--learning-rate", "X",
                         concat("Of the first step; it falls evenly to 0 (default: ", default_learning_rate, ")"),
                         learning_rate_, 0, 1000);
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
        cli::Result result{.text = concat("Perceptron ", sizes.inputs, " -> ", sizes.hidden, " -> ", sizes.classes,
                                          " on ", training.size, " samples, on ", device, " with ", engine.workers(),
                                          engine.workers() == 1 ? " worker\n" : " workers\n"),
                           .json = {{"device", device},
                                    {"workers", engine.workers()},
                                    {"layer_sizes", cli::Json::Array{sizes.inputs, sizes.hidden, sizes.classes}},
                                    {"train_samples", training.size},
                                    {"test_samples", test.size}}};
        add_epochs(result, epochs);
        if (!std::isfinite(epochs.back().mean_loss)) {
            result.failure =
                concat("training has diverged: the loss of epoch ", epochs.size(),
                       " is not finite. Lower --learning-rate, or look for huge values or NaN in the data.");
            return result;
        }

        const double test_accuracy = accuracy(storage, network, test, settings);
        const std::string digest = concat(std::hex, std::setfill('0'), std::setw(16), network.digest());
        result.text += report_line("test accuracy", concat(fixed(100 * test_accuracy, 2), "% of ", test.size)) +
                       report_line("weights digest", digest);
        result.json.insert(result.json.end(), {{"test_accuracy", test_accuracy}, {"weights_digest", digest}});
        add_rank_digests(result, rank_digests);
        return result;
    }

private:
    [[nodiscard]] std::string folder() const {
        if (std::error_code ignored; !folder_ && !std::filesystem::exists(fashion_mnist, ignored)) {
            throw std::invalid_argument{concat("cannot find Fashion-MNIST in ", fashion_mnist,
                                               ". Install Debian's dataset-fashion-mnist, or give --data DIR.")};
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
