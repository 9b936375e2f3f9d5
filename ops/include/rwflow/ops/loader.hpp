// Batches of a data set, read ahead on the engine's workers and brought to a device (docs/reference/loading.md).
//
//     rwflow::ops::Loader loader{storage, rwflow::ops::idx_folder("mnist", rwflow::ops::Split::train),
//                                {.batch_size = 128, .epochs = 10, .seed = 7, .device = gpu}};
//     while (const std::optional<rwflow::ops::Batch> batch = loader.next()) {
//         step(batch->arrays[0], batch->arrays[1]);
//     }
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <rwflow/ops/array.hpp>
#include <string>
#include <vector>

namespace rwflow::ops {

/// One of the things that each sample has, such as its picture or its label.
struct Field {
    std::string name{};
    DType dtype = DType::float32;
    /// Of one sample.
    Shape shape{};
};

/// All that a sample's random choices may depend on.
struct SampleKey {
    std::uint64_t seed = 0;
    std::uint64_t epoch = 0;
    /// Its place in the data set.
    std::size_t index = 0;
};

/// Where `Dataset::read` puts one sample. Valid until that call returns.
class RWFLOW_API Sample {
public:
    Sample(const SampleKey& key, std::span<const Field> fields, std::span<std::byte* const> places) noexcept
        : key_{key}, fields_{fields}, places_{places} {}

    [[nodiscard]] const SampleKey& key() const noexcept { return key_; }
    /// The elements start as zeros, unless the data set has `sets_every_element`.
    /// @throws std::invalid_argument  unless there is such a field, of type `T`.
    template <Element T>
    [[nodiscard]] std::span<T> field(std::size_t number) const {
        if (number >= fields_.size() || fields_[number].dtype != dtype_of<T>) {
            refuse(number, dtype_of<T>);
        }
        return {reinterpret_cast<T*>(places_[number]), fields_[number].shape.size()};
    }

private:
    [[noreturn]] void refuse(std::size_t number, DType dtype) const;

    SampleKey key_;
    std::span<const Field> fields_;
    std::span<std::byte* const> places_;
};

/// Samples by index. Copies share what their functions share. Fields are only ever appended.
struct Dataset {
    /// Shown in errors.
    std::string name{};
    std::size_t size = 0;
    std::vector<Field> fields{};
    /// Called on several threads at once. For a corrupt sample it throws, with a message that names the file.
    std::function<void(const Sample& sample)> read{};
    /// What each label stands for, if there are labels.
    std::vector<std::string> classes{};
    /// The fewest samples that are worth an operation of their own.
    std::size_t grain = 1;
    /// A hint, if set: this thread will soon read that sample.
    std::function<void(std::size_t index)> expect{};
    /// What the reader of a folder has left out, although no sample lacks anything for it.
    std::vector<std::string> warnings{};
    /// True if `read` sets every element of every field. The loader then saves the time to clear them.
    bool sets_every_element = false;
};

/// Fields are only ever appended.
struct LoaderOptions {
    std::size_t batch_size = 1;
    std::uint64_t epochs = 1;
    /// Decides the order in each epoch, and goes into each `SampleKey`.
    std::uint64_t seed = 0;
    bool shuffle = true;
    /// How many batches are read ahead of the one that you have, from 1 to 1,024.
    std::size_t prefetch = 2;
    Device device{};
    /// False: `next` returns at once, and a corrupt sample poisons the arrays of its batch.
    bool wait = true;
    /// For the operations that call `Dataset::read`. Each makes one call at a time.
    Lane lane = Lane::compute;
    ResourceList resources{};
};

struct Batch {
    /// One for each field, on the loader's device, with the samples along a new first axis. They are yours to keep
    /// and to change.
    std::vector<Array> arrays;
    /// The indexes of those samples.
    std::vector<std::size_t> samples;
    std::uint64_t epoch = 0;
};

/// Samples of one batch could not be read. The message names each, up to eight.
class RWFLOW_API SampleError : public std::runtime_error {
public:
    struct Failure {
        std::size_t index;
        std::exception_ptr cause;
    };

    SampleError(std::string_view dataset, std::vector<Failure> failures);
    [[nodiscard]] std::span<const Failure> failures() const noexcept { return *failures_; }

private:
    std::shared_ptr<const std::vector<Failure>> failures_;
};

class RWFLOW_API Loader {
public:
    /// Starts to read.
    /// @throws std::invalid_argument  for a data set that is empty or incomplete, or a bad option.
    Loader(Storage& storage, Dataset dataset, const LoaderOptions& options, Caller caller = here());
    Loader(const Loader&) = delete;
    Loader& operator=(const Loader&) = delete;
    /// Gives up the batches that you have not taken. Returns once no call of `Dataset::read` runs or is to come.
    ~Loader();

    /// Waits until the next batch is read, but not for its copy to the device. The last of an epoch may be short.
    /// Nothing after the last epoch.
    ///
    /// @throws SampleError  if samples of the batch are corrupt. The next call gives the batch without them.
    /// @throws OpError      if the whole batch has failed, as for lack of memory. The next call gives the next one.
    /// @throws std::logic_error  during another call of `next`; or inside a `capture`, as the constructor does.
    [[nodiscard]] std::optional<Batch> next();

    [[nodiscard]] std::size_t batches_per_epoch() const noexcept;

private:
    class State;
    std::unique_ptr<State> state_;
};

/// Fields are only ever appended.
struct IdxOptions {
    /// An unsigned byte `x` becomes `x * scale + offset`. Other types are converted unchanged.
    float scale = 1.0F / 255;
    float offset = 0;
    /// The most memory that the values of one file may take.
    std::size_t max_bytes = std::size_t{8} << 30;
};

/// Reads two IDX files into memory, packed or not. The fields are "images", `float32` in the file's shape, and
/// "labels", one `int32`. The classes are the numbers from 0 to the largest label. No sample can fail later.
/// @throws std::invalid_argument  if a file is missing, empty, truncated or damaged, or the two do not match.
[[nodiscard]] RWFLOW_API Dataset idx_files(const std::string& images, const std::string& labels,
                                           const IdxOptions& options = {});

enum class Split : std::uint8_t { train, test };

/// The same, for a folder with MNIST's names, such as train-images-idx3-ubyte.gz and t10k-labels.idx1-ubyte.
[[nodiscard]] RWFLOW_API Dataset idx_folder(const std::string& folder, Split split, const IdxOptions& options = {});

}  // namespace rwflow::ops
