// A buffer's life, and its parts.
#include <stdexcept>

#include "engine/extension.hpp"
#include "storage/buffers/storage_core.hpp"

namespace rwflow::detail {
namespace {

// Acquire and release: the last segment comes after the operations on all.
void note_segment_unused(void* payload) noexcept {
    auto& buffer = *static_cast<BufferState*>(payload);
    if (buffer.segments_in_use.fetch_sub(1, std::memory_order_acq_rel) == 1 && buffer.has_gpu_replica()) {
        buffer.storage->retire_gpu_blocks(buffer);
    }
}

Var segment_variable(const std::shared_ptr<BufferState>& state) {
    Variable* variable = state->storage->core->tracking.new_variable(state->name);
    variable->payload = state;
    variable->on_unused = note_segment_unused;
    state->segments_in_use.fetch_add(1, std::memory_order_relaxed);
    return Internals::handle<Var>(variable);
}

const BufferState& sliceable(const BufferRange& range) {
    if (range.handle == nullptr) {
        throw std::invalid_argument{"cannot slice a Buffer that is empty or moved from"};
    }
    const BufferState& buffer = *range.handle->state;
    if (buffer.unsized) {
        throw std::invalid_argument{"cannot slice " + buffer.label() + ": its writers decide its size"};
    }
    return buffer;
}

}  // namespace

BufferState::BufferState(std::shared_ptr<StorageCore> owner, std::size_t size, std::size_t alignment,
                         std::string_view called)
    : storage{std::move(owner)},
      name{called},
      alignment_bytes{alignment},
      unsized{size == unknown_size},
      size_bytes{size} {
    copies.reset(known_bytes(), 0);
}

BufferState::~BufferState() {
    storage->free_blocks(*this);
    for_each_replica([this](Replica& replica) {
        if (&replica != &host) {
            delete &replica;
        }
    });
}

std::optional<Copies::Run> BufferState::first_to_copy(ByteRange range, DeviceSet devices,
                                                      const Replica& target) const noexcept {
    while (auto run = copies.first_missing(range, devices)) {
        const auto arriving = target.arrivals.first_in(run->range);
        if (!arriving || arriving->range.begin != run->range.begin) {
            run->range.end = arriving ? arriving->range.begin : run->range.end;
            return run;
        }
        range.begin = arriving->range.end;
    }
    return std::nullopt;
}

void BufferState::forget_transfers() noexcept {
    for_each_replica([](Replica& replica) { replica.arrivals.clear(); });
    transfers.store(0, std::memory_order_relaxed);
    parked.clear();
}

BufferHandle::BufferHandle(std::shared_ptr<BufferState> shared) : state{std::move(shared)} {
    segments.emplace(0, segment_variable(state));
}

BufferHandle::~BufferHandle() { state->storage->expect_free(*state); }

void BufferHandle::cut(std::size_t offset_bytes) {
    Core& core = *state->storage->core;
    if (offset_bytes == state->size_bytes ||
        core.tracking.with_graph([&](Graph&) { return segments.contains(offset_bytes); })) {
        return;
    }
    // Made, and if another thread has been quicker dropped, outside the lock.
    std::map<std::size_t, Var> added{{offset_bytes, segment_variable(state)}};
    core.tracking.with_graph([&](Graph& graph) {
        if (!segments.contains(offset_bytes)) {
            const Var& whole = std::prev(segments.upper_bound(offset_bytes))->second;
            const Operation& step = graph.add_step(Kind::cut, std::array{write(whole), write(added.begin()->second)});
            if (core.probe != nullptr) {
                core.probe->cut(step);
            }
            segments.merge(added);
        }
    });
}

std::string_view name_of(const BufferRange& range) noexcept {
    return range.handle != nullptr ? range.handle->state->name : std::string_view{};
}

bool is_on(const BufferRange& range, Device device) {
    return range.handle != nullptr && range.handle->state->storage->is_on(range, device);
}

BufferRange slice(const BufferRange& range, std::size_t element_bytes, std::size_t first, std::size_t count) {
    const BufferState& buffer = sliceable(range);
    const std::size_t size = range.size_bytes / element_bytes;
    if (first > size || count > size - first) {
        throw std::out_of_range{"cannot slice " + std::to_string(count) + " elements at " + std::to_string(first) +
                                " from " + buffer.label() + ", which has " + std::to_string(size)};
    }
    if (count == 0) {  // It overlaps nothing.
        return {std::make_shared<BufferHandle>(std::make_shared<BufferState>(buffer.storage, 0, 1, buffer.name)), 0, 0};
    }
    BufferRange part{range.handle, range.offset_bytes + first * element_bytes, count * element_bytes};
    range.handle->cut(part.offset_bytes);
    range.handle->cut(part.offset_bytes + part.size_bytes);
    return part;
}

std::vector<BufferRange> split(const BufferRange& range, std::size_t element_bytes, std::size_t parts) {
    if (const BufferState& buffer = sliceable(range); parts == 0) {
        throw std::invalid_argument{"cannot split " + buffer.label() + " into 0 parts"};
    }
    const std::size_t size = range.size_bytes / element_bytes;
    std::vector<BufferRange> made;
    made.reserve(parts);
    for (std::size_t first = 0; made.size() < parts;) {
        const std::size_t count = size / parts + (made.size() < size % parts ? 1 : 0);
        made.push_back(slice(range, element_bytes, first, count));
        first += count;
    }
    return made;
}

}  // namespace rwflow::detail
