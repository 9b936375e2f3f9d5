// Parts of buffers. Making one is arithmetic.
#include <stdexcept>

#include "engine/extension.hpp"
#include "storage/core/lifetime.hpp"

namespace rwflow::detail {
namespace {

const BufferState& sliceable(const BufferRange& range) {
    if (!range.handle) {
        throw std::invalid_argument{"cannot slice a Buffer that is empty or moved from"};
    }
    const BufferState& buffer = BufferState::of(range);
    if (buffer.unsized) {
        throw std::invalid_argument{"cannot slice " + buffer.label() + ": its writers decide its size"};
    }
    return buffer;
}

bool segments_have(Residency& whole, ByteRange bytes, DeviceSet devices) {
    std::vector<ByteRange> held;
    whole.for_each_other_segment(bytes, [&](const Residency& segment) {
        for (ByteRange rest = packed_range(segment.region(), bytes); rest.begin != rest.end;) {
            const auto gap = segment.buffer.first_missing(rest, devices);
            for_each_packed_run(segment.region(), {rest.begin, gap ? gap->range.begin : rest.end},
                                [&](ByteRange run, std::size_t /*packed*/) { held.push_back(run); });
            rest.begin = gap ? gap->range.end : rest.end;
        }
    });
    std::ranges::sort(held, {}, &ByteRange::begin);
    for (const ByteRange run : held) {
        bytes.begin = run.begin <= bytes.begin ? std::max(bytes.begin, run.end) : bytes.begin;
    }
    return bytes.begin >= bytes.end;
}

}  // namespace

bool is_only_handle(const BufferRange& range) noexcept {
    return BufferState::of(range).handles.load(std::memory_order_acquire) == 1;
}

bool is_wrapped(const BufferRange& range) noexcept { return BufferState::of(range).wrapped; }

std::span<std::byte> host_block(const BufferRange& range) noexcept {
    const BufferState& buffer = BufferState::of(range);
    return {buffer.block.load(std::memory_order_acquire), buffer.known_bytes()};
}

void keep_whole(const BufferRange& range) {
    BufferState& buffer = BufferState::of(range);
    buffer.storage->residencies.make_residency(buffer).stays_whole.store(true, std::memory_order_relaxed);
}

std::shared_ptr<void> pin_on_host(const BufferRange& range) {
    keep_whole(range);
    StorageCore& storage = *BufferState::of(range).storage;
    Replica& host = BufferState::of(range).residency().host;
    auto unpin = [&storage, handle = range.handle](Replica* pinned) mutable {
        {
            StorageLock lock = storage.mutex.take();
            --pinned->pins;
            storage.pager.note_change(lock, 0);
        }
        handle = {};  // A weak pointer keeps the deleter.
    };
    {
        const StorageLock lock = storage.mutex.take();
        ++host.pins;
    }
    return {&host, std::move(unpin)};
}

bool is_on(const BufferRange& range, Device device) {
    if (!range.handle) {
        return false;
    }
    const BufferState& buffer = BufferState::of(range);
    StorageCore& storage = *buffer.storage;
    const DeviceSet wanted = only(storage.devices.index_of(device)) & ~storage.devices.lost_gpus();
    const StorageLock lock = storage.mutex.take();
    if (buffer.size_bytes == unknown_size) {
        return false;
    }
    const ByteRange bytes = buffer.range(range.offset_bytes, range.size_bytes);
    bool found = true;
    buffer.for_each_missing(bytes, wanted, [&](const Copies::Run& run) {
        found = found && (run.devices & only(base_place)) != 0 && segments_have(buffer.residency(), run.range, wanted);
    });
    return found;
}

void keep_strides(Variable* buffer) noexcept {
    if (buffer != nullptr && !static_cast<BufferState*>(buffer)->keeps_strides.load(std::memory_order_relaxed)) {
        static_cast<BufferState*>(buffer)->keeps_strides.store(true, std::memory_order_relaxed);
    }
}

BufferRange slice(const BufferRange& range, std::size_t element_bytes, std::size_t first, std::size_t count) {
    const BufferState& buffer = sliceable(range);
    const std::size_t size = range.size_bytes / element_bytes;
    if (first > size || count > size - first) {
        throw std::out_of_range{"cannot slice " + std::to_string(count) + " elements at " + std::to_string(first) +
                                " from " + buffer.label() + ", which has " + std::to_string(size)};
    }
    if (count == 0) {  // It overlaps nothing.
        return make_buffer(*buffer.storage, 0, 1, buffer.name);
    }
    return {range.handle, range.offset_bytes + first * element_bytes, count * element_bytes,
            range.whole && count == size};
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
