// In another engine, a double-buffered loader handed out null buffers if its GPU was missing or too old, or if it
// had been given no data.
#include <rwflow/ops/loader.hpp>

#include "tests/ops/files.hpp"
#include "tests/support/cuda/stand_in.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

using test::message_of;

constexpr std::size_t image_bytes = 32 * 32 * 3;
constexpr std::size_t images_in_batch = 16;

/// Every byte of image i is i.
Dataset images(std::size_t count, std::size_t corrupt = SIZE_MAX) {
    return {"images", count, {{"images", DType::uint8, {32, 32, 3}}}, [corrupt](const Sample& sample) {
                if (sample.key().index == corrupt) {
                    throw std::runtime_error{"cannot read \"bad.bin\""};
                }
                const std::span<std::uint8_t> out = sample.field<std::uint8_t>(0);
                stand_in::host_access(out.data(), out.size(), true);
                std::ranges::fill(out, sample.key().index);
            }};
}

/// Feeds a data set to a kernel on the first GPU.
struct Feed {
    std::atomic<int> steps{0};
    std::atomic<int> null_buffers{0};
    int sample_errors = 0;
    std::vector<std::size_t> given;
    std::vector<std::size_t> seen;  // By the kernels; 256 for an image that is not all one value.

    void run(Options options, const Dataset& dataset, bool wait = true) {
        const test::LogBook log{options};
        Engine engine{options};
        Storage storage{engine};
        const Device gpu = engine.device("cuda:0");
        Loader loader{
            storage, dataset, {.batch_size = images_in_batch, .epochs = 3, .prefetch = 1, .device = gpu, .wait = wait}};
        std::vector<Buffer<std::size_t>> results;
        for (bool more = true; more;) {
            try {
                const std::optional<Batch> batch = loader.next();
                more = batch.has_value();
                if (more) {
                    CHECK(batch->arrays[0].device() == gpu);
                    given.insert(given.end(), batch->samples.begin(), batch->samples.end());
                    results.push_back(storage.buffer<std::size_t>(batch->samples.size()));
                    storage.push(
                        {.device = gpu},
                        [this](Context& context, View<const std::uint8_t> in, View<std::size_t> out) {
                            step(context, in, out);
                        },
                        read(batch->arrays[0].buffer<std::uint8_t>()), overwrite(results.back()));
                }
            } catch (const SampleError&) {
                ++sample_errors;
            }
        }
        for (const Buffer<std::size_t>& result : results) {
            const HostGuard<std::size_t> values = storage.host_read(result);
            seen.insert(seen.end(), values.begin(), values.end());
        }
        engine.wait_all();
    }

    void step(Context& context, View<const std::uint8_t> in, View<std::size_t> out) {
        ++steps;
        null_buffers += in.data() == nullptr || in.empty() ? 1 : 0;
        const auto kernel = [=](stand_in::Launch& launch) {
            return [from = launch.reads(in.data(), in.size()), to = launch.writes(out.data(), out.size()),
                    count = out.size()] {
                for (std::size_t row = 0; row < count; ++row) {
                    const std::uint8_t* image = from + row * image_bytes;
                    to[row] = std::equal(image + 1, image + image_bytes, image) ? *image : 256;
                }
            };
        };
        check_cuda(stand_in::enqueue("step", context.stream(), kernel), "step");
    }
};

TEST_CASE("failure 5: a double-buffered loader brings every image to a working GPU", "[stand-in]") {
    ON_EVERY_EXECUTOR(options);
    const bool wait = GENERATE(true, false);
    stand_in::reset({.seed = options.seed + wait});
    Feed feed;
    feed.run(options, images(100), wait);
    CHECK(feed.given.size() == 300);
    CHECK(feed.seen == feed.given);
    CHECK(feed.null_buffers == 0);
    CHECK(stand_in::counts().bytes_to_device == 300 * image_bytes);
    CHECK(stand_in::take_violations().empty());
    CHECK(stand_in::leaks().empty());
}

TEST_CASE("failure 5: batches go to the GPU unasked, from page-locked memory", "[stand-in]") {
    stand_in::reset();
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    const Loader loader{storage, images(100), {.batch_size = images_in_batch, .device = engine.device("cuda:0")}};
    engine.wait_all();
    CHECK(stand_in::counts().bytes_to_device == 2 * images_in_batch * image_bytes);
    CHECK(stand_in::counts().blocking_copies == 0);
}

TEST_CASE("failure 5: a corrupt image never reaches the GPU's kernels", "[stand-in]") {
    ON_EVERY_EXECUTOR(options);
    stand_in::reset();
    Feed feed;
    feed.run(options, images(40, 7));
    CHECK(feed.sample_errors == 3);
    CHECK(feed.given.size() == 3 * 39);
    CHECK(feed.seen == feed.given);
    CHECK(stand_in::take_violations().empty());
}

TEST_CASE("failure 5: a GPU that is missing or too old is an error before any batch", "[stand-in]") {
    using stand_in::Driver;
    for (const auto& [config, cause] :
         std::vector<std::pair<stand_in::Config, std::string>>{{{.driver = Driver::absent}, "driver"},
                                                               {{.driver = Driver::too_old}, "driver"},
                                                               {{.driver = Driver::no_device}, "GPU"},
                                                               {{.capability = 52}, "sm_52"}}) {
        stand_in::reset(config);
        Feed feed;
        const std::string message = message_of<GpuError>([&] { feed.run({.workers = 2}, images(100)); });
        CAPTURE(message);
        CHECK(contains(message, "cuda:0"));
        CHECK(contains(message, cause));
        CHECK(feed.steps == 0);
    }
}

TEST_CASE("failure 5: a GPU without room for a batch is an error, not a null buffer", "[stand-in]") {
    stand_in::reset({.memory_bytes = image_bytes});
    Feed feed;
    CHECK(test::fails_with<OutOfMemory>([&] { feed.run({.workers = 2}, images(32)); }));
    CHECK(feed.steps == 0);
}

TEST_CASE("failure 5: no data is an error before any batch", "[stand-in]") {
    stand_in::reset();
    Feed feed;
    const auto refusal = [&](auto dataset) {
        return message_of<std::invalid_argument>([&] { feed.run({.workers = 2}, dataset()); });
    };
    CHECK(contains(refusal([] { return images(0); }), "cannot load \"images\": it has no samples"));
    CHECK(contains(refusal([] { return Dataset{.size = 100}; }), "no function to read a sample"));
    const test::ScratchFolder folder;
    const std::string header = folder.save("header", {"\0\0\x08\4\0\0\0\x64\0\0\0\x20\0\0\0\x20\0\0\0\3", 20});
    CHECK(contains(refusal([&] { return idx_files(header, header); }), "100 x 32 x 32 x 3 values, and only 0 bytes"));
    CHECK(feed.steps == 0);
    CHECK(stand_in::leaks().empty());
}

}  // namespace
}  // namespace rwflow::ops
