#include "tools/commands/stress/buffers.hpp"

#include <algorithm>

#include "engine/cuda/runtime.hpp"

namespace rwflow::stress {
namespace {

// The added memory space holds its words under a mask, so a view into the wrong space shows.
constexpr Word far_mask = 0x5a5a'5a5a'c3c3'c3c3;

Word mask_of(const Step& step) noexcept { return step.has(on_device) ? far_mask : 0; }

void copy_masked(void* to, const void* from, std::size_t size_bytes) {
    const std::span words{static_cast<const Word*>(from), size_bytes / sizeof(Word)};
    std::ranges::transform(words, static_cast<Word*>(to), [](Word word) { return word ^ far_mask; });
}

std::size_t budget_for(const Program& program, std::size_t buffers) noexcept {
    return program.budgeted ? buffers * parts_per_buffer * program.part_words * sizeof(Word) : 0;
}

}  // namespace

// A GPU has room for half of the buffers, so it must evict. The host then has no budget, since what a GPU moves there
// is outside the budget's plan.
Buffers::Buffers(Engine& engine, const Program& program, std::optional<Device> gpu)
    : storage{engine,
              {.budget_bytes = gpu ? 0 : budget_for(program, buffer_count),
               .pooled = program.pooled,
               .gpu_budget_bytes = budget_for(program, buffer_count / 2)}},
      part_words_{program.part_words},
      gpu_{gpu},
      far_{storage.add_device({.name = "far",
                               .resource = host_memory(),
                               .copy_in = copy_masked,
                               .copy_out = copy_masked,
                               .budget_bytes = budget_for(program, buffer_count)})} {
    for (unsigned buffer = 0; buffer < buffer_count; ++buffer) {
        renew(buffer);
    }
}

// It is cut at once, since a first cut is ordered like a writer.
void Buffers::renew(unsigned buffer) {
    const std::string name{'b', static_cast<char>('0' + buffer)};
    const std::size_t words = parts_per_buffer * part_words_;
    buffers_[buffer] = buffer % 2 == 0 ? storage.buffer<Word>(words, name) : storage.pinned<Word>(words, name);
    static_cast<void>(buffers_[buffer].split(parts_per_buffer));
}

void Buffers::clear_errors() {
    for (const Buffer<Word>& buffer : buffers_) {
        storage.clear_error(buffer);
    }
}

Buffer<Word> Buffers::slice(Stretch stretch) const {
    return buffers_[stretch.buffer].slice(stretch.first * part_words_, stretch.count * part_words_);
}

Device Buffers::device_of(const Step& step) const noexcept {
    return !step.has(on_device) ? Device{} : step.has(copies) ? gpu_.value_or(far_) : far_;
}

std::uint64_t Buffers::hash(const Step& step, Views views, std::uint64_t hash) const noexcept {
    if (step.has(copies)) {
        return hash;
    }
    const std::span<const Word> target = sees(step.target.mode) ? views.target : std::span<Word>{};
    for (std::span<const Word> words : {views.source, target}) {
        for (; !words.empty(); words = words.subspan(part_words_)) {
            const auto alike = static_cast<std::size_t>(std::ranges::count(words.first(part_words_), words[0]));
            hash = fold(hash, (words[0] ^ mask_of(step)) + (part_words_ - alike));
        }
    }
    return hash;
}

void Buffers::write(const Step& step, Views views, std::uint64_t hash, Stream stream) const {
    if (const int gpu = device_of(step).gpu_index(); gpu >= 0) {
        const detail::cuda::Copy copy{views.target.data(), gpu, views.source.data(), gpu, views.source.size_bytes()};
        check_cuda(detail::cuda::copy(copy, stream), "cudaMemcpyAsync");
    } else if (step.has(copies)) {
        std::ranges::copy(views.source, views.target.begin());
    } else {
        const Word mask = mask_of(step);
        for (unsigned index = 0; index < step.target.count; ++index) {
            for (Word& word : views.target.subspan(index * part_words_, part_words_)) {
                const Word before = step.target.mode == AccessMode::commute ? word ^ mask : 0;
                word = written(step.target.mode, before, hash, index) ^ mask;
            }
        }
    }
}

}  // namespace rwflow::stress
