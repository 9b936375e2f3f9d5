// Note [Slots]
// A batch is read into a slot: one buffer for each field. Once the consumer has dropped its arrays, the slot is
// overwritten for a later batch, and the engine orders that after the operations that still read it. So a consumer
// that pushes far ahead holds `prefetch + 1` slots, and never waits for one. A slot that it keeps is replaced.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <numeric>
#include <rwflow/ops/loader.hpp>

#include "engine/base/scope_exit.hpp"
#include "engine/base/text.hpp"
#include "ops/loader/draws.hpp"

namespace rwflow::ops {
namespace {

using Bytes = Buffer<std::byte>;
using Failures = std::vector<SampleError::Failure>;

constexpr std::size_t max_prefetch = 1024;
constexpr std::size_t max_samples = UINT32_MAX;
// Each part of a batch costs its readers a variable.
constexpr std::size_t max_parts = 64;
// `batch = loader.next()` holds one batch during the call; a consumer that compares neighbours, two.
constexpr std::size_t max_spent_slots = 3;
constexpr std::size_t expect_distance = 4;
constexpr std::size_t max_listed_failures = 8;
constexpr const char* capture_advice =
    "every launch would get the same batch. Call next before each launch, and assign its arrays to those that the "
    "replay reads.";

std::size_t ceil_div(std::size_t count, std::size_t step) { return count / step + (count % step != 0 ? 1 : 0); }

std::string title(std::string_view dataset) { return dataset.empty() ? "the data set" : detail::quote(dataset); }

std::string failure_text(std::string_view dataset, const Failures& failures) {
    std::string text;
    for (std::size_t at = 0; at < std::min(failures.size(), max_listed_failures); ++at) {
        text += (at == 0 ? "cannot load sample " : "\n  nor sample ") + std::to_string(failures[at].index) +
                (at == 0 ? " of " + title(dataset) : "") + ": " + detail::describe(failures[at].cause);
    }
    if (failures.size() > max_listed_failures) {
        text += "\n  nor " + std::to_string(failures.size() - max_listed_failures) + " more";
    }
    return text;
}

void check(const Dataset& dataset, const LoaderOptions& options) {
    const auto require = [&](bool holds, const std::string& problem) {
        if (!holds) {
            throw std::invalid_argument{"cannot load " + title(dataset.name) + ": " + problem};
        }
    };
    require(dataset.size > 0, "it has no samples. Check where they should come from, and Dataset::size.");
    require(dataset.size <= max_samples, "it has more than " + std::to_string(max_samples) + " samples. Split it.");
    require(dataset.read != nullptr, "it has no function to read a sample. Set Dataset::read.");
    require(!dataset.fields.empty(), "its samples have no fields. Set Dataset::fields.");
    for (const Field& field : dataset.fields) {
        require(field.shape.known() && field.shape.size() > 0 && field.shape.rank() < Shape::max_rank,
                "its field " + detail::quote(field.name) + " has the shape " + to_string(field.shape) +
                    ". Give it known extents above 0, and at most " + std::to_string(Shape::max_rank - 1) + " axes.");
    }
    require(options.batch_size > 0, "batch_size is 0. Make it 1 or more.");
    require(options.prefetch >= 1 && options.prefetch <= max_prefetch,
            "prefetch is " + std::to_string(options.prefetch) + ". Give 1 to " + std::to_string(max_prefetch) + '.');
}

/// What the operations of all batches share.
struct Source {
    Dataset dataset;
    std::vector<std::size_t> sample_bytes;
    std::uint64_t seed;
    bool poisons;
};

/// What the operations of one batch share.
struct Job {
    std::shared_ptr<const Source> source;
    std::uint64_t epoch = 0;
    std::vector<std::size_t> samples;
    std::vector<Failures> failures;  // For each part.
    std::atomic<bool> given_up{false};

    void read(std::size_t part, std::size_t first, const std::vector<View<std::byte>>& views) {
        const Dataset& dataset = source->dataset;
        const std::size_t last = first + views[0].size() / source->sample_bytes[0];
        std::vector<std::byte*> places(views.size());
        std::size_t expected = first;
        for (std::size_t row = first; row < last && !given_up.load(std::memory_order_relaxed); ++row) {
            for (; dataset.expect && expected < std::min(row + expect_distance, last); ++expected) {
                dataset.expect(samples[expected]);
            }
            for (std::size_t field = 0; field < views.size(); ++field) {
                places[field] = views[field].data() + (row - first) * source->sample_bytes[field];
                if (!dataset.sets_every_element) {
                    std::memset(places[field], 0, source->sample_bytes[field]);
                }
            }
            try {
                dataset.read({{source->seed, epoch, samples[row]}, dataset.fields, places});
            } catch (...) {
                failures[part].push_back({samples[row], std::current_exception()});
            }
        }
        if (source->poisons && !failures[part].empty()) {
            throw SampleError{dataset.name, std::move(failures[part])};
        }
    }
};

struct Slot {
    std::vector<Bytes> fields;

    [[nodiscard]] bool dropped() const {
        return std::ranges::all_of(fields,
                                   [](const Bytes& field) { return is_only_handle(detail::Buffers::range(field)); });
    }
};

struct Pending {
    Slot slot;
    std::shared_ptr<Job> job;
    bool checked = false;
};

template <Element T>
Array array_of(const Bytes& bytes, const Shape& shape, Device device, Caller caller) {
    return {detail::Buffers::make<T>(detail::Buffers::range(bytes)), shape, device, caller};
}

Array array_of(const Bytes& bytes, const Field& field, std::size_t rows, Device device, Caller caller) {
    std::array<std::size_t, Shape::max_rank> extents{rows};
    std::ranges::copy(field.shape, extents.begin() + 1);
    const Shape shape{std::span<const std::size_t>{extents.data(), field.shape.rank() + 1}};
    switch (field.dtype) {
        case DType::float32:
            return array_of<float>(bytes, shape, device, caller);
        case DType::float64:
            return array_of<double>(bytes, shape, device, caller);
        case DType::int32:
            return array_of<std::int32_t>(bytes, shape, device, caller);
        case DType::uint8:
            return array_of<std::uint8_t>(bytes, shape, device, caller);
        default:
            return array_of<bool>(bytes, shape, device, caller);
    }
}

}  // namespace

void Sample::refuse(std::size_t number, DType dtype) const {
    const std::string start = "cannot write field " + std::to_string(number) + " as " + std::string{to_string(dtype)};
    throw std::invalid_argument{
        number < fields_.size() ? start + ": Dataset::fields makes it " + std::string{to_string(fields_[number].dtype)}
                                : start + ": Dataset::fields has only " + std::to_string(fields_.size())};
}

SampleError::SampleError(std::string_view dataset, std::vector<Failure> failures)
    : std::runtime_error{failure_text(dataset, failures)},
      failures_{std::make_shared<const Failures>(std::move(failures))} {}

class Loader::State {
public:
    State(Storage& storage, Dataset dataset, const LoaderOptions& options, Caller caller)
        : options_{options},
          caller_{caller},
          size_{dataset.size},
          batch_size_{std::min(options.batch_size, size_)},
          part_size_{std::min(std::max(dataset.grain, ceil_div(batch_size_, max_parts)), batch_size_)},
          reading_{storage.buffer<std::byte>(0, "loader")},
          storage_{Storage::of(reading_)} {
        std::vector<std::size_t> sample_bytes;
        for (const Field& field : dataset.fields) {
            sample_bytes.push_back(detail::size_in_bytes(field.shape.size(), element_bytes(field.dtype)));
            static_cast<void>(array_of(reading_, field, 0, options.device, caller));  // Refuses a wrong device now.
        }
        source_ = std::make_shared<const Source>(
            Source{std::move(dataset), std::move(sample_bytes), options.seed, !options.wait});
    }
    State(const State&) = delete;
    State& operator=(const State&) = delete;

    ~State() {
        for (const Pending& pending : ahead_) {
            pending.job->given_up.store(true, std::memory_order_relaxed);
        }
        try {
            const detail::CapturePause pause;
            storage_.wait(write(reading_));
        } catch (const std::exception&) {
            // A wait that could never return. The operations own all that they need of ours.
        }
    }

    /// Pushes batches until `count` are pending.
    void read_ahead(std::size_t count) {
        while (ahead_.size() < count && epoch_ < options_.epochs) {
            ahead_.push_back({take_slot(), next_job()});
            push(ahead_.back());
        }
    }

    std::optional<Batch> next() {
        // Acquire and release hand the loader's state from one caller to the next.
        if (in_next_.exchange(true, std::memory_order_acquire)) {
            throw std::logic_error{"cannot take a batch of " + title(source_->dataset.name) +
                                   ": another call of Loader::next has not returned. Take batches on one thread, or "
                                   "under a lock."};
        }
        const detail::ScopeExit leave{[this] { in_next_.store(false, std::memory_order_release); }};
        while (true) {
            read_ahead(options_.prefetch + 1);
            if (ahead_.empty()) {
                return std::nullopt;
            }
            if (options_.wait && !std::exchange(ahead_.front().checked, true)) {
                check_front();
            }
            const Pending pending = std::move(ahead_.front());
            ahead_.pop_front();
            spent_.push_back(pending.slot);
            const Job& job = *pending.job;
            if (!job.samples.empty()) {
                Batch batch{{}, job.samples, job.epoch};
                const std::vector<Bytes> fields = rows(pending.slot, 0, job.samples.size());
                for (std::size_t field = 0; field < fields.size(); ++field) {
                    batch.arrays.push_back(array_of(fields[field], source_->dataset.fields[field], job.samples.size(),
                                                    options_.device, caller_));
                }
                return batch;
            }
        }
    }

    [[nodiscard]] std::size_t batches_per_epoch() const noexcept { return ceil_div(size_, batch_size_); }

private:
    // See Note [Slots].
    Slot take_slot() {
        Slot slot;
        if (const auto found = std::ranges::find_if(spent_, &Slot::dropped); found != spent_.end()) {
            slot = std::move(*found);
            spent_.erase(found);
            return slot;
        }
        if (spent_.size() >= max_spent_slots) {
            spent_.pop_front();
        }
        for (std::size_t field = 0; field < source_->sample_bytes.size(); ++field) {
            const std::size_t size_bytes = detail::size_in_bytes(batch_size_, source_->sample_bytes[field]);
            const std::string& name = source_->dataset.fields[field].name;
            slot.fields.push_back(options_.device.is_gpu() ? storage_.pinned<std::byte>(size_bytes, name)
                                                           : storage_.buffer<std::byte>(size_bytes, name));
        }
        return slot;
    }

    void shuffle() {
        order_.resize(size_);
        std::iota(order_.begin(), order_.end(), 0);
        detail::Draws draws{detail::Draws::Purpose::shuffle, {options_.seed, epoch_}};
        for (auto left = static_cast<std::uint32_t>(size_); left > 1; --left) {
            std::swap(order_[left - 1], order_[draws.below(left)]);
        }
    }

    std::shared_ptr<Job> next_job() {
        if (options_.shuffle && position_ == 0) {
            shuffle();
        }
        auto job = std::make_shared<Job>();
        job->source = source_;
        job->epoch = epoch_;
        job->samples.resize(std::min(batch_size_, size_ - position_));
        job->failures.resize(ceil_div(job->samples.size(), part_size_));
        for (std::size_t& sample : job->samples) {
            sample = options_.shuffle ? order_[position_] : position_;
            ++position_;
        }
        if (position_ == size_) {
            position_ = 0;
            ++epoch_;
        }
        return job;
    }

    [[nodiscard]] std::vector<Bytes> rows(const Slot& slot, std::size_t first, std::size_t count) const {
        std::vector<Bytes> parts = slot.fields;
        for (std::size_t field = 0; count != batch_size_ && field < parts.size(); ++field) {
            const std::size_t step = source_->sample_bytes[field];
            parts[field] = parts[field].slice(first * step, count * step);
        }
        return parts;
    }

    void push(const Pending& pending) {
        const std::size_t count = pending.job->samples.size();
        // A cut is ordered like a writer of all that it cuts, so every cut comes before the first push.
        std::vector<std::vector<Bytes>> parts;
        for (std::size_t first = 0; first < count; first += part_size_) {
            parts.push_back(rows(pending.slot, first, std::min(part_size_, count - first)));
        }
        for (std::size_t part = 0; part < parts.size(); ++part) {
            std::vector<detail::ViewAccess<std::byte>> accesses;
            for (const Bytes& field : parts[part]) {
                accesses.push_back(overwrite(field, caller_));
            }
            storage_.push(
                {.name = "load", .resources = options_.resources, .lane = options_.lane},
                [job = pending.job, part, first = part * part_size_](const std::vector<View<std::byte>>& views,
                                                                     View<const std::byte> /*reading*/) {
                    job->read(part, first, views);
                },
                accesses, read(reading_, caller_));
        }
        send(pending);
    }

    void send(const Pending& pending) {
        if (options_.device.is_gpu() && !pending.job->samples.empty()) {
            for (const Bytes& field : rows(pending.slot, 0, pending.job->samples.size())) {
                storage_.prefetch(field, options_.device, caller_);
            }
        }
    }

    void check_front() {
        Pending& pending = ahead_.front();
        try {
            storage_.wait(rows(pending.slot, 0, pending.job->samples.size())[0]);
        } catch (const OpError&) {
            ahead_.pop_front();
            throw;
        }
        Failures failures;
        for (const Failures& part : pending.job->failures) {
            failures.insert(failures.end(), part.begin(), part.end());
        }
        if (!failures.empty()) {
            leave_out(pending, failures);
            throw SampleError{source_->dataset.name, std::move(failures)};
        }
    }

    /// Moves the good samples together. `failures` is in the order of the batch.
    void leave_out(const Pending& pending, const Failures& failures) {
        std::vector<std::size_t>& samples = pending.job->samples;
        const std::vector<Bytes> fields = rows(pending.slot, 0, samples.size());
        std::vector<std::size_t> kept;
        for (std::size_t row = 0; row < samples.size(); ++row) {
            const std::size_t seen = row - kept.size();
            if (seen == failures.size() || failures[seen].index != samples[row]) {
                samples[kept.size()] = samples[row];
                kept.push_back(row);
            }
        }
        samples.resize(kept.size());
        auto sample_bytes = source_->sample_bytes.begin();
        for (const Bytes& field : fields) {
            const auto close_gaps = [kept, step = *sample_bytes++](View<std::byte> bytes) {
                for (std::size_t row = 0; row < kept.size(); ++row) {
                    std::memmove(&bytes[row * step], &bytes[kept[row] * step], step);
                }
            };
            storage_.push({.name = "leave out samples"}, close_gaps, write(field, caller_));
        }
        send(pending);
    }

    LoaderOptions options_;
    Caller caller_;
    std::size_t size_;
    std::size_t batch_size_;
    std::size_t part_size_;
    Bytes reading_;  // Has no elements. Each operation that calls `Dataset::read` reads it, for the destructor.
    Storage storage_;
    std::shared_ptr<const Source> source_;
    std::uint64_t epoch_ = 0;  // With `position_`, where the next batch to be pushed starts.
    std::size_t position_ = 0;
    std::vector<std::uint32_t> order_;
    std::deque<Pending> ahead_;
    std::deque<Slot> spent_;
    std::atomic<bool> in_next_{false};
};

Loader::Loader(Storage& storage, Dataset dataset, const LoaderOptions& options, Caller caller) {
    detail::refuse_in_capture("make a Loader", capture_advice);
    check(dataset, options);
    state_ = std::make_unique<State>(storage, std::move(dataset), options, caller);
    state_->read_ahead(options.prefetch);
}

Loader::~Loader() = default;

std::optional<Batch> Loader::next() {
    detail::refuse_in_capture("call Loader::next", capture_advice);
    return state_->next();
}

std::size_t Loader::batches_per_epoch() const noexcept { return state_->batches_per_epoch(); }

}  // namespace rwflow::ops
