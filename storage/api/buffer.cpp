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

}  // namespace

bool is_only_handle(const BufferRange& range) noexcept {
    return BufferState::of(range).handles.load(std::memory_order_acquire) == 1;
}

bool is_wrapped(const BufferRange& range) noexcept { return BufferState::of(range).wrapped; }

std::span<std::byte> host_block(const BufferRange& range) noexcept {
    const BufferState& buffer = BufferState::of(range);
    return {buffer.block.load(std::memory_order_acquire), buffer.known_bytes()};
}

bool is_on(const BufferRange& range, Device device) {
    if (!range.handle) {
        return false;
    }
    const BufferState& buffer = BufferState::of(range);
    StorageCore& storage = *buffer.storage;
    const DeviceSet wanted = only(storage.devices.index_of(device)) & ~storage.devices.lost_gpus();
    const StorageLock lock = storage.mutex.take();
    return buffer.size_bytes != unknown_size &&
           !buffer.first_missing(buffer.range(range.offset_bytes, range.size_bytes), wanted);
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
