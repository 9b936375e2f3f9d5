#include "tools/commands/augment/command.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <climits>
#include <iomanip>
#include <iostream>

#include "engine/base/text.hpp"
#include "ops/image/box_rows.hpp"
#include "ops/io/file_names.hpp"
#include "tools/cli/concat.hpp"
#include "tools/cli/progress.hpp"
#include "tools/commands/augment/contact_sheet.hpp"
#include "tools/commands/augment/recipes.hpp"
#include "tools/commands/augment/scenes.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/report.hpp"

namespace rwflow::augment {
namespace {

using cli::concat;
using detail::box_floats;
using workloads::report_line;
using Clock = std::chrono::steady_clock;

constexpr int generated_pictures = 40;
constexpr int generated_epochs = 50;
constexpr int max_epochs = 1'000'000;
// A prime, so that the samples drift through every column and channel.
constexpr std::size_t digest_stride = 1021;

/// What the consumer has seen.
struct Tally {
    std::size_t images = 0;
    std::size_t boxes = 0;
    std::size_t corrupt = 0;
    std::uint64_t digest = 0xcbf29ce484222325;

    void mix(std::span<const float> values, std::size_t stride) {
        for (std::size_t at = 0; at < values.size(); at += stride) {
            digest = (digest ^ std::bit_cast<std::uint32_t>(values[at])) * 0x100000001b3;
        }
    }

    void add(Storage& storage, const ops::Batch& batch) {
        images += batch.samples.size();
        const HostGuard<float> pixels = storage.host_read(batch.arrays[0].buffer<float>());
        mix(pixels, digest_stride);
        if (batch.arrays.size() > 2) {
            const HostGuard<float> rows = storage.host_read(batch.arrays[2].buffer<float>());
            mix(rows, 1);
            for (std::size_t label = box_floats - 1; label < rows.size(); label += box_floats) {
                boxes += rows[label] >= 0 ? 1 : 0;
            }
        }
    }
};

}  // namespace

void Workload::declare(cli::Arguments& arguments) {
    arguments.text("FOLDER", "",
                   "After augment: JPEG and PNG files, with boxes in YOLO's text files (default: generated pictures)",
                   folder_);
    arguments.text("--recipe", "NAME", "With augment: " + recipe_names() + " (default: the first)", recipe_);
    arguments.integer(
        "--epochs", "N",
        concat("With augment: passes over the pictures (default: 1, or ", generated_epochs, " over generated ones)"),
        epochs_, 1, max_epochs);
    arguments.integer("--seed", "S", "With augment: decides the order and every random choice (default: 0)", seed_, 0,
                      INT_MAX);
    arguments.text("--save", "OUT", "With augment: write the first batch, with its boxes, as one JPEG picture", save_);
}

bool Workload::chosen(const std::optional<std::string>& file, bool other_options) const {
    if (file == "augment") {
        if (other_options) {
            throw std::invalid_argument{
                "--time-scale, --budget, --spill and --size do not apply to augment. Leave them out."};
        }
        return true;
    }
    if (folder_) {
        throw std::invalid_argument{"unexpected argument " + detail::quote(*folder_) +
                                    ": run takes one FILE, and only augment takes a FOLDER"};
    }
    if (recipe_ || save_ || epochs_ != 0 || seed_ >= 0) {
        throw std::invalid_argument{"--recipe, --epochs, --seed and --save apply only to: rwflow run augment"};
    }
    return false;
}

cli::Result Workload::run(const Options& chosen, const std::string& device) const {
    const Recipe recipe = find_recipe(recipe_);
    if (save_ && !detail::named_as_jpeg(*save_)) {
        throw std::invalid_argument{"--save writes a JPEG picture, so end " + detail::quote(*save_) + " in .jpg"};
    }
    workloads::stop_openblas_threads();
    Engine engine{chosen};
    Storage storage{engine};
    const ops::LoaderOptions options{.batch_size = recipe.batch_size,
                                     .epochs = static_cast<std::uint64_t>(epochs_ != 0 ? epochs_
                                                                          : folder_    ? 1
                                                                                       : generated_epochs),
                                     .seed = static_cast<std::uint64_t>(std::max(seed_, 0)),
                                     .device = engine.device(device)};
    const ops::Dataset dataset = folder_ ? ops::jpeg_folder(*folder_, recipe.options, recipe.max_boxes)
                                         : generated_dataset(engine, generated_pictures, recipe);
    for (const std::string& warning : dataset.warnings) {
        std::cerr << "rwflow: warning: " << warning << '\n';
    }

    Tally tally;
    std::string first_error;
    std::optional<ops::Batch> first_batch;
    cli::Progress progress{"augmenting"};
    const Clock::time_point start = Clock::now();
    for (ops::Loader loader{storage, dataset, options};;) {
        try {
            const std::optional<ops::Batch> batch = loader.next();
            if (!batch) {
                break;
            }
            tally.add(storage, *batch);
            if (save_ && !first_batch) {
                first_batch = batch;
            }
        } catch (const ops::SampleError& error) {
            for (const ops::SampleError::Failure& failure : error.failures()) {
                // The count stands for later epochs.
                if (tally.images + tally.corrupt++ < dataset.size) {
                    std::cerr << "rwflow: warning: " << detail::describe(failure.cause) << '\n';
                }
                if (first_error.empty()) {
                    first_error = detail::describe(failure.cause);
                }
            }
        }
        progress.show(static_cast<double>(tally.images + tally.corrupt),
                      static_cast<double>(dataset.size * options.epochs));
    }
    engine.wait_all();
    const double seconds = std::chrono::duration<double>{Clock::now() - start}.count();
    if (tally.images == 0) {
        throw std::invalid_argument{"none of the pictures could be loaded. The first: " + first_error};
    }
    if (first_batch) {
        save_contact_sheet(*save_, *first_batch, recipe.options);
    }

    const double speed = static_cast<double>(tally.images) / seconds;
    const std::string digest = concat(std::hex, std::setfill('0'), std::setw(16), tally.digest);
    const auto [width, height] = recipe.options.size;
    return {.text = concat("Augmentation of ", dataset.size,
                           folder_ ? " files in " + detail::quote(*folder_) : " generated pictures", '\n',
                           report_line("recipe", concat(recipe.name, ": batches of ", recipe.batch_size, " x 3 x ",
                                                        height, " x ", width, ", on ", device)),
                           report_line("workers", concat(engine.workers())),
                           report_line("images", concat(tally.images, ", with ", tally.boxes, " boxes")),
                           tally.corrupt > 0 ? report_line("left out", concat(tally.corrupt, " corrupt")) : "",
                           report_line("time", concat(cli::fixed(seconds, 2), " s")),
                           report_line("speed", concat(cli::fixed(speed, 0), " images/s")),
                           report_line("digest", digest), save_ ? report_line("saved", detail::quote(*save_)) : ""),
            .json = {{"workload", "augment"},
                     {"recipe", recipe.name},
                     {"device", device},
                     {"workers", engine.workers()},
                     {"files", dataset.size},
                     {"classes", cli::Json::array_of(dataset.classes)},
                     {"images", tally.images},
                     {"boxes", tally.boxes},
                     {"corrupt", tally.corrupt},
                     {"makespan_seconds", seconds},
                     {"images_per_second", speed},
                     {"digest", digest},
                     {"warnings", cli::Json::array_of(dataset.warnings)}}};
}

}  // namespace rwflow::augment
