// The loader, over a function and over IDX files.
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <latch>
#include <map>
#include <numeric>
#include <rwflow/ops/loader.hpp>

#include "tests/ops/files.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

using Indexes = std::vector<std::size_t>;
using Ints = std::vector<std::int32_t>;
using test::message_of;

/// Sample i holds {i, its epoch} and the byte i. Those in `corrupt` throw.
Dataset numbers(std::size_t size, const Indexes& corrupt = {}) {
    return {
        "numbers", size, {{"pair", DType::int32, {2}}, {"byte", DType::uint8, {}}}, [corrupt](const Sample& sample) {
            const SampleKey& key = sample.key();
            if (std::ranges::count(corrupt, key.index) != 0) {
                throw std::runtime_error{"bad file " + std::to_string(key.index) + ".bin"};
            }
            sample.field<std::int32_t>(0)[0] = static_cast<std::int32_t>(key.index);
            sample.field<std::int32_t>(0)[1] = static_cast<std::int32_t>(key.epoch);
            sample.field<std::uint8_t>(1)[0] = static_cast<std::uint8_t>(key.index);
        }};
}

bool holds_its_samples(const Batch& batch) {
    Ints pairs;
    for (const std::size_t index : batch.samples) {
        pairs.insert(pairs.end(), {static_cast<std::int32_t>(index), static_cast<std::int32_t>(batch.epoch)});
    }
    return batch.arrays[0].shape() == Shape{batch.samples.size(), 2} &&
           batch.arrays[0].to_vector<std::int32_t>() == pairs &&
           batch.arrays[1].to_vector<std::uint8_t>() ==
               std::vector<std::uint8_t>(batch.samples.begin(), batch.samples.end());
}

Indexes order(Storage& storage, std::size_t size, const LoaderOptions& options) {
    Loader loader{storage, numbers(size), options};
    Indexes all;
    while (const std::optional<Batch> batch = loader.next()) {
        all.insert(all.end(), batch->samples.begin(), batch->samples.end());
    }
    return all;
}

TEST_CASE("every epoch gives each sample once, and keeps its short batch", "[loader]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const bool wait = GENERATE(true, false);
    Loader loader{storage, numbers(203), {.batch_size = 100, .epochs = 3, .wait = wait}};
    CHECK(loader.batches_per_epoch() == 3);
    Indexes every(203);
    std::iota(every.begin(), every.end(), 0);
    for (std::uint64_t epoch = 0; epoch < 3; ++epoch) {
        Indexes seen;
        for (const std::size_t size : {100, 100, 3}) {
            const Batch batch = loader.next().value();
            CHECK(batch.samples.size() == size);
            CHECK(batch.epoch == epoch);
            CHECK(holds_its_samples(batch));
            seen.insert(seen.end(), batch.samples.begin(), batch.samples.end());
        }
        CHECK(seen != every);
        CHECK(std::ranges::is_permutation(seen, every));
    }
    CHECK_FALSE(loader.next());
    CHECK_FALSE(loader.next());
}

TEST_CASE("the order depends on the seed and the epoch alone", "[loader]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    // Users' results depend on this order, so it never changes.
    const Indexes expected{2, 0, 1, 5, 3, 7, 6, 4, 7, 1, 0, 5, 3, 6, 2, 4};
    CHECK(order(storage, 8, {.batch_size = 3, .epochs = 2, .seed = 7}) == expected);
    CHECK(order(storage, 8, {.batch_size = 99, .epochs = 2, .seed = 7, .prefetch = 5}) == expected);
    CHECK(order(storage, 8, {.batch_size = 3, .epochs = 2, .seed = 8}) != expected);
    CHECK(order(storage, 3, {.batch_size = 2, .epochs = 2, .shuffle = false}) == Indexes{0, 1, 2, 0, 1, 2});
}

TEST_CASE("each order is equally likely", "[loader]") {
    Engine engine{Options{.schedule = Schedule::serial}};
    Storage storage{engine};
    const Indexes all = order(storage, 3, {.batch_size = 3, .epochs = 3000});
    std::map<Indexes, int> counts;
    for (auto epoch = all.begin(); epoch != all.end(); epoch += 3) {
        ++counts[{epoch, epoch + 3}];
    }
    CHECK(counts.size() == 6);
    for (const auto& [permutation, count] : counts) {
        CHECK(std::abs(count - 500) < 70);  // 3.4 deviations.
    }
}

TEST_CASE("a consumer that pushes far ahead holds prefetch + 1 batches", "[loader]") {
    Engine engine{Options{.workers = 3}};
    Storage storage{engine};
    constexpr std::size_t floats = 1 << 14;
    std::atomic<int> reads{0};
    const Dataset large{"large", 50, {{"x", DType::float32, {floats}}}, [&](const Sample& sample) {
                            std::ranges::fill(sample.field<float>(0), sample.key().index);
                            ++reads;
                        }};
    const Var step = engine.var();
    test::Gate gate{engine, {write(step)}};
    std::vector<float> seen;
    Loader loader{storage, large, {.shuffle = false, .prefetch = 2, .wait = false}};
    while (const std::optional<Batch> batch = loader.next()) {
        storage.push([&](View<const float> x) { seen.push_back(x[floats - 1]); },
                     read(batch->arrays[0].buffer<float>()), write(step));
    }
    test::spin_until([&] { return reads >= 3; });
    CHECK_FALSE(engine.wait_all_for(20ms));
    CHECK(reads == 3);
    gate.open();
    engine.wait_all();
    std::vector<float> expected(50);
    std::iota(expected.begin(), expected.end(), 0.0F);
    CHECK(seen == expected);
    CHECK(storage.statistics().peak_live_bytes == 3 * floats * sizeof(float));
}

TEST_CASE("a batch that the consumer keeps is never overwritten", "[loader]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    std::vector<Batch> kept;
    {
        Loader loader{storage, numbers(60), {.batch_size = 4, .prefetch = 1}};
        for (int turn = 0; std::optional<Batch> batch = loader.next(); ++turn) {
            if (turn % 3 != 0) {
                kept.push_back(*batch);
            }
        }
    }
    CHECK(kept.size() == 10);
    CHECK(std::ranges::all_of(kept, holds_its_samples));
}

TEST_CASE("elements that a sample does not set are zero, also in reused memory", "[loader]") {
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    const auto only_at_first = [](const Sample& sample) {
        if (sample.key().epoch < 4) {
            std::ranges::fill(sample.field<std::int32_t>(0), 7);
        }
    };
    Loader loader{storage, {"sparse", 2, {{"x", DType::int32, {3}}}, only_at_first}, {.batch_size = 2, .epochs = 8}};
    while (const std::optional<Batch> batch = loader.next()) {
        CHECK(batch->arrays[0].to_vector<std::int32_t>() == Ints(6, batch->epoch < 4 ? 7 : 0));
    }
}

TEST_CASE("of two calls of next at once, one is refused", "[loader]") {
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    std::latch refused{1};
    Loader loader{storage, {"slow", 1, {{"x", DType::int32, {}}}, [&](const Sample&) { refused.wait(); }}, {}};
    std::atomic<int> batches{0};
    const auto take = [&] {
        try {
            batches += loader.next() ? 1 : 0;
        } catch (const std::logic_error&) {
            refused.count_down();
        }
    };
    std::thread other{take};
    take();
    other.join();
    CHECK(batches == 1);
    CHECK_FALSE(loader.next());
}

TEST_CASE("corrupt samples are named, and the consumer loses only them", "[loader]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    Loader loader{storage, numbers(14, {0, 2, 8, 9, 10, 11, 13}), {.batch_size = 4, .epochs = 2, .shuffle = false}};
    const auto next_is = [&](const Indexes& samples) {
        const Batch batch = loader.next().value();
        return batch.samples == samples && holds_its_samples(batch);
    };
    for (int epoch = 0; epoch < 2; ++epoch) {
        CHECK(message_of<SampleError>([&] { return loader.next(); }) ==
              "cannot load sample 0 of \"numbers\": bad file 0.bin\n  nor sample 2: bad file 2.bin");
        CHECK(next_is({1, 3}));
        CHECK(next_is({4, 5, 6, 7}));
        CHECK(test::caught<SampleError>([&] { return loader.next(); }).value().failures().size() == 4);
        CHECK(test::caught<SampleError>([&] { return loader.next(); }).value().failures()[0].index == 13);
        CHECK(next_is({12}));
    }
    CHECK_FALSE(loader.next());
    CHECK_NOTHROW(engine.wait_all());
}

TEST_CASE("without waiting, a corrupt sample poisons its batch alone", "[loader]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    Loader loader{storage, numbers(12, {1}), {.batch_size = 2, .shuffle = false, .prefetch = 1, .wait = false}};
    {
        const Batch bad = loader.next().value();
        CHECK(contains(message_of([&] { bad.arrays[1].wait(); }), "bad file 1.bin"));
        CHECK(test::fails_with<SampleError>([&] { bad.arrays[0].wait(); }));
    }
    while (const std::optional<Batch> batch = loader.next()) {
        CHECK(holds_its_samples(*batch));
    }
}

TEST_CASE("a batch that finds no memory is an error, and not the last word", "[loader]") {
    Options options{.workers = 2};
    const test::LogBook log{options};
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = 16}};
    Loader loader{storage, numbers(8), {.batch_size = 4}};
    CHECK(test::fails_with<OutOfMemory>([&] { return loader.next(); }));
    CHECK(test::fails_with<OutOfMemory>([&] { return loader.next(); }));
    CHECK_FALSE(loader.next());
}

TEST_CASE("nothing calls the function once the loader is gone", "[loader]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    std::atomic<bool> gone{false};
    std::atomic<int> late{0};
    Dataset watched = numbers(1000);
    watched.read = [&, inner = watched.read](const Sample& sample) {
        std::this_thread::yield();
        inner(sample);
        late += gone ? 1 : 0;
    };
    const Lane lane = GENERATE(Lane::compute, Lane::blocking);
    const Batch batch = *Loader{storage, watched, {.batch_size = 50, .wait = false, .lane = lane}}.next();
    gone = true;
    engine.wait_all();
    CHECK(late == 0);
    CHECK(holds_its_samples(batch));
}

TEST_CASE("a data set or an option that cannot work is refused at once", "[loader]") {
    Engine engine{Options{.workers = 1}};
    Storage storage{engine};
    const auto refusal = [&](const Dataset& dataset, const LoaderOptions& options = {}) {
        return message_of<std::invalid_argument>([&] { Loader{storage, dataset, options}; });
    };
    const auto read = numbers(1).read;
    CHECK(contains(refusal(numbers(0)), "cannot load \"numbers\": it has no samples"));
    CHECK(contains(refusal(numbers(std::size_t{1} << 40)), "more than 4294967295 samples"));
    CHECK(contains(refusal({.size = 1, .fields = {Field{}}}), "Dataset::read"));
    CHECK(contains(refusal({.size = 1, .read = read}), "Dataset::fields"));
    CHECK(contains(refusal({.size = 1, .fields = {{.shape = {3, 0}}}, .read = read}), "(3, 0)"));
    CHECK(contains(refusal({.size = 1, .fields = {{.shape = {unknown}}}, .read = read}), "(?"));
    CHECK(contains(refusal(numbers(1), {.batch_size = 0}), "batch_size is 0"));
    CHECK(contains(refusal(numbers(1), {.prefetch = 0}), "prefetch is 0"));

    Loader mistyped{storage, {.size = 1, .fields = {Field{}}, .read = read}, {}};
    CHECK(contains(message_of<SampleError>([&] { return mistyped.next(); }),
                   "as int32: Dataset::fields makes it float32"));
}

std::string idx(const std::vector<std::uint32_t>& extents, const std::string& values, char type = 8) {
    std::string file{0, 0, type, static_cast<char>(extents.size())};
    for (const std::uint32_t extent : extents) {
        for (const unsigned shift : {24, 16, 8, 0}) {
            file += static_cast<char>(extent >> shift);
        }
    }
    return file + values;
}

std::string gzip(const std::string& content) {
    z_stream stream{};
    deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
    std::string file(deflateBound(&stream, content.size()), '\0');
    stream.next_in = reinterpret_cast<const Bytef*>(content.data());
    stream.avail_in = content.size();
    stream.next_out = reinterpret_cast<Bytef*>(file.data());
    stream.avail_out = file.size();
    deflate(&stream, Z_FINISH);
    file.resize(stream.total_out);
    deflateEnd(&stream);
    return file;
}

Batch whole(const Dataset& dataset) {
    static Engine engine{Options{.schedule = Schedule::serial}};
    Storage storage{engine};
    return *Loader{storage, dataset, {.batch_size = dataset.size, .shuffle = false}}.next();
}

TEST_CASE("IDX files load by their content, under the usual names", "[idx]") {
    std::string pixels(3 * 7 * 11, '\0');  // No vector's width divides a sample.
    std::vector<float> expected;
    for (std::size_t at = 0; at < pixels.size(); ++at) {
        pixels[at] = static_cast<char>(255 - at);
        expected.push_back(static_cast<float>(255 - at) * 0.5F - 3);
    }
    const std::string images = idx({3, 7, 11}, pixels);
    const std::string labels = idx({3}, {4, 0, 2});
    const test::ScratchFolder folder;
    folder.save("._train-images-idx3-ubyte.gz", "a twin from macOS");
    folder.save("train-images-idx3-ubyte.gz.md5", "a checksum");
    Split split = Split::train;
    SECTION("gzipped") {
        folder.save("train-images-idx3-ubyte.gz", gzip(images));
        folder.save("train-labels-idx1-ubyte.gz", gzip(labels));
    }
    SECTION("with dots, unpacked by a browser, in two members") {
        split = Split::test;
        folder.save("t10k-images.idx3-ubyte", gzip(images.substr(0, 9)) + gzip(images.substr(9)));
        folder.save("t10k-labels.idx1-ubyte.gz", labels);
    }
    SECTION("as EMNIST names them, one of them twice") {
        split = Split::test;
        folder.save("emnist-digits-test-images-idx3-ubyte", images);
        folder.save("emnist-digits-test-images-idx3-ubyte.gz", gzip(images));
        folder.save("emnist-digits-test-labels-idx1-ubyte", labels);
    }
    const Dataset dataset = idx_folder(folder.path(), split, {.scale = 0.5F, .offset = -3});
    CHECK(dataset.classes == std::vector<std::string>{"0", "1", "2", "3", "4"});
    const Batch batch = whole(dataset);
    CHECK(batch.arrays[0].shape() == Shape{3, 7, 11});
    CHECK(batch.arrays[0].to_vector<float>() == expected);
    CHECK(batch.arrays[1].to_vector<std::int32_t>() == Ints{4, 0, 2});
}

TEST_CASE("IDX values of every type are big-endian", "[idx]") {
    using namespace std::string_literals;
    const test::ScratchFolder folder;
    const std::string labels = folder.save("labels", idx({1, 1}, "\0\0\1\2"s, 0x0c));
    const std::map<char, std::string> minus_two{{0x09, "\xfe"},
                                                {0x0b, "\xff\xfe"},
                                                {0x0c, "\xff\xff\xff\xfe"},
                                                {0x0d, "\xc0\0\0\0"s},
                                                {0x0e, "\xc0\0\0\0\0\0\0\0"s}};
    for (const auto& [type, value] : minus_two) {
        const std::string zero(value.size(), '\0');
        const Batch batch = whole(idx_files(folder.save("images", idx({1, 2}, zero + value, type)), labels));
        CHECK(batch.arrays[0].to_vector<float>() == std::vector<float>{0, -2});
        CHECK(batch.arrays[1].item<std::int32_t>() == 258);
    }
}

TEST_CASE("a bad IDX file is refused at once, by name", "[idx]") {
    const test::ScratchFolder folder;
    const std::string good = idx({2, 2}, "abcd");
    const auto refusal = [&](const std::string& images, const std::string& labels = idx({2}, {0, 1})) {
        return message_of<std::invalid_argument>(
            [&] { return idx_files(folder.save("x", images), folder.save("y", labels), {.max_bytes = 100}); });
    };
    CHECK(refusal(good).empty());
    CHECK(contains(refusal(""), "/x\": it is empty"));
    CHECK(contains(refusal(idx({0, 2}, "")), "no samples"));
    CHECK(contains(refusal("label,pixel0"), "not an IDX file"));
    CHECK(contains(refusal(gzip(gzip(good))), "gzipped twice"));
    CHECK(contains(refusal(good + "e"), "more follow"));
    for (std::size_t size = 1; size < good.size(); ++size) {
        CHECK(contains(refusal(good.substr(0, size)), "truncated"));
        CHECK(contains(refusal(gzip(good.substr(0, size))), "truncated"));
    }
    std::string packed = gzip(good);
    for (std::size_t size = 1; size < packed.size(); ++size) {
        CHECK(contains(refusal(packed.substr(0, size)), "truncated"));
    }
    packed[packed.size() - 6] ^= 1;
    CHECK(contains(refusal(packed), "damaged"));

    const std::string boast = idx({~0U, ~0U, ~0U}, "abcd");
    CHECK(contains(refusal(boast), "4294967295 x 4294967295 x 4294967295 values, and only 4 bytes follow"));
    CHECK(contains(refusal(gzip(boast)), "more than a gzip file of its size can hold"));
    CHECK(contains(refusal(idx({2, 51}, std::string(102, 'a'))), "limit of 100 bytes"));

    CHECK(contains(refusal(good, idx({3}, "abc")), "it has 3 labels"));
    CHECK(contains(refusal(good, good), "/y\": labels are one number each"));
    CHECK(contains(refusal(good, idx({2}, "a\xff", 0x09)), "the label of sample 1"));
}

TEST_CASE("a folder without one pair of IDX files is refused", "[idx]") {
    const test::ScratchFolder folder;
    const auto refusal = [](const std::string& path) {
        return message_of<std::invalid_argument>([&] { return idx_folder(path, Split::train); });
    };
    CHECK(contains(refusal(folder.path() + "/none"), "No such file"));
    CHECK(contains(refusal(folder.path()), "no file such as train-images-idx3-ubyte"));
    folder.save("a-train-images-idx3-ubyte", "");
    CHECK(contains(refusal(folder.path()), "no file such as train-labels-idx1-ubyte"));
    folder.save("b-train-images-idx3-ubyte", "");
    CHECK(contains(refusal(folder.path()), "could be the images"));
}

}  // namespace
}  // namespace rwflow::ops
