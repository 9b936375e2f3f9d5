#include "tools/commands/augment/command.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <chrono>
#include <climits>
#include <iostream>

#include "engine/base/text.hpp"
#include "ops/io/file_names.hpp"
#include "tools/cli/progress.hpp"
#include "tools/commands/augment/contact_sheet.hpp"
#include "tools/commands/augment/recipes.hpp"
#include "tools/commands/augment/scenes.hpp"
#include "tools/commands/augment/tally.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/report.hpp"

namespace rwflow::augment {
namespace {

using workloads::report_line;
using Clock = std::chrono::steady_clock;

constexpr int generated_pictures = 40;
constexpr int generated_epochs = 50;
constexpr int max_epochs = 1'000'000;

}  // namespace

void Workload::declare(CLI::App& app) {
    app.add_option("FOLDER", folder_,
                   "After augment: JPEG and PNG files, with boxes in YOLO's text files (default: generated pictures)")
        ->type_name("");
    app.add_option("--recipe", recipe_, "With augment: " + recipe_names() + " (default: the first)")->type_name("NAME");
    app.add_option("--epochs", epochs_,
                   fmt::format("With augment: passes over the pictures (default: 1, or {} over generated ones)",
                               generated_epochs))
        ->type_name("N")
        ->transform(cli::within(1, max_epochs));
    app.add_option("--seed", seed_, "With augment: decides the order and every random choice (default: 0)")
        ->type_name("S")
        ->transform(cli::within(0, INT_MAX));
    app.add_option("--save", save_, "With augment: write the first batch, with its boxes, as one JPEG picture")
        ->type_name("OUT");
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
    const std::string digest = fmt::format("{:016x}", tally.digest);
    const auto [width, height] = recipe.options.size;
    return {
        .text = fmt::format("Augmentation of {}{}\n{}{}{}{}{}{}{}{}", dataset.size,
                            folder_ ? " files in " + detail::quote(*folder_) : " generated pictures",
                            report_line("recipe", fmt::format("{}: batches of {} x 3 x {} x {}, on {}", recipe.name,
                                                              recipe.batch_size, height, width, device)),
                            report_line("workers", std::to_string(engine.workers())),
                            report_line("images", fmt::format("{}, with {} boxes", tally.images, tally.boxes)),
                            tally.corrupt > 0 ? report_line("left out", fmt::format("{} corrupt", tally.corrupt)) : "",
                            report_line("time", fmt::format("{:.2f} s", seconds)),
                            report_line("speed", fmt::format("{:.0f} images/s", speed)), report_line("digest", digest),
                            save_ ? report_line("saved", detail::quote(*save_)) : ""),
        .json = {{"workload", "augment"},
                 {"recipe", recipe.name},
                 {"device", device},
                 {"workers", engine.workers()},
                 {"files", dataset.size},
                 {"classes", dataset.classes},
                 {"images", tally.images},
                 {"boxes", tally.boxes},
                 {"corrupt", tally.corrupt},
                 {"makespan_seconds", seconds},
                 {"images_per_second", speed},
                 {"digest", digest},
                 {"warnings", dataset.warnings}}};
}

}  // namespace rwflow::augment
