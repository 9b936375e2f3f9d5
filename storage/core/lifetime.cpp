#include "storage/core/lifetime.hpp"

#include "storage/devices/probed.hpp"
#include "storage/regions/wraps.hpp"

namespace rwflow::detail {
namespace {

void release(BufferState& buffer) noexcept {
    StorageCore& storage = *buffer.storage;
    if (buffer.wrapped || buffer.unsized) [[unlikely]] {
        storage.pending_bytes.note_release(buffer);
    }
    if (Residency* residency = buffer.more.load(std::memory_order_acquire)) {
        storage.gpu_blocks.retire_gpu_blocks(buffer);
        const std::shared_ptr<Residency> last = std::move(residency->self);
        return;
    }
    if (!buffer.copies.is_uniform()) {
        buffer.copies.reset(0, 0);
    }
    if (std::byte* block = buffer.block.load(std::memory_order_relaxed); block != nullptr && !buffer.wrapped) {
        Pool& pool = storage.devices.space(0).pool;
        pool.release(block, buffer.size_bytes, buffer.alignment_bytes);
        note_level(*storage.core, pool, 0);
        if (storage.reviewer.is_reviewing()) [[unlikely]] {
            const StorageLock lock = storage.mutex.take();
            storage.devices.space(0).budget.note_free();
        }
    }
    storage.lifeline.release();
}

BufferState& as_buffer(Variable& variable) noexcept { return static_cast<BufferState&>(variable); }

constexpr VariableType buffer_type{
    [](Variable& variable) noexcept {
        return as_buffer(variable).storage->pending_bytes.note_drop(as_buffer(variable));
    },
    [](Variable& variable) noexcept { as_buffer(variable).storage->gpu_blocks.retire_gpu_blocks(as_buffer(variable)); },
    [](Variable& variable) noexcept { release(as_buffer(variable)); },
};

// Its blocks stay until its changes are written, which may take an operation.
constexpr VariableType file_type{
    [](Variable& variable) noexcept {
        as_buffer(variable).storage->files.note_drop(as_buffer(variable));
        return buffer_type.dropped(variable);
    },
    [](Variable& /*variable*/) noexcept {},
    [](Variable& variable) noexcept {
        as_buffer(variable).storage->files.close(std::move(as_buffer(variable).residency().self));
    },
    true,
};

}  // namespace

BufferRange make_buffer(StorageCore& storage, std::size_t size_bytes, std::size_t alignment_bytes,
                        std::string_view name) {
    BufferState& buffer = *storage.core->tracking.new_variable<BufferState>(name);
    storage.lifeline.acquire();
    buffer.owner = buffer.storage = &storage;
    buffer.type = &buffer_type;
    buffer.size_bytes = size_bytes;
    buffer.alignment_bytes = static_cast<std::uint32_t>(alignment_bytes);
    buffer.unsized = size_bytes == unknown_size;
    buffer.extent_bytes = std::max<std::size_t>(buffer.known_bytes(), 1);
    buffer.copies.reset(buffer.known_bytes(), size_bytes == 0 ? only(0) : 0);
    note_size(buffer);
    return {Internals::handle<Var>(static_cast<Variable*>(&buffer)), 0, size_bytes};
}

BufferRange open_file(StorageCore& storage, const std::string& path, const DataFileOptions& options,
                      std::size_t alignment_bytes) {
    auto file = std::make_unique<DataFile>(path, options, &storage.devices.disk_faults());
    BufferRange range = make_buffer(storage, file->size_bytes(), alignment_bytes, path);
    if (range.size_bytes == 0) {
        return range;
    }
    BufferState& buffer = BufferState::of(range);
    buffer.is_file = true;
    note_size(buffer, /*on_file=*/true);
    buffer.is_new.store(false, std::memory_order_relaxed);
    buffer.spread.store(true, std::memory_order_relaxed);
    buffer.copies.set_everywhere(only(base_place));
    storage.residencies.make_residency(buffer).file = std::move(file);
    buffer.type = &file_type;
    storage.planner.attend();
    {
        const StorageLock lock = storage.mutex.take();
        storage.devices.note_file();
    }
    storage.files.add(buffer);
    return range;
}

void wrap_memory(BufferState& buffer, std::span<std::byte> memory, std::shared_ptr<void> keeper) {
    StorageCore& storage = *buffer.storage;
    buffer.wrapped = true;
    buffer.block.store(memory.data(), std::memory_order_relaxed);
    buffer.copies.set_everywhere(only(0));
    // An empty wrap overlaps nothing, but has a keeper too.
    const Region bytes = Region::range(buffer.origin(), buffer.origin() + memory.size());
    const bool is_owned = !bytes.empty() && keeper.use_count() != 0;
    buffer.is_new.store(is_owned, std::memory_order_relaxed);
    if (bytes.empty()) {
        storage.residencies.make_residency(buffer).keeper = std::move(keeper);
        return;
    }
    storage.core->tracking.place(buffer, bytes, std::move(keeper));
    if (inherit_spread(buffer) || is_owned) {
        storage.planner.attend();
    }
}

}  // namespace rwflow::detail
