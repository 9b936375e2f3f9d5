#include "storage/core/lifetime.hpp"

#include "storage/devices/probed.hpp"
#include "storage/regions/wraps.hpp"

namespace rwflow::detail {
namespace {

// The last handle is gone. Returns the bytes that count as pending until the release.
// Where no budget holds producers back, the engine's back-pressure does.
std::size_t expect_free(BufferState& buffer) noexcept {
    StorageCore& storage = *buffer.storage;
    const auto counted = [&] { return std::min(buffer.known_bytes(), storage.core->options.max_pending_bytes / 2); };
    if (!buffer.unsized && !storage.devices.has_budget(0) && !buffer.spread.load(std::memory_order_relaxed)) {
        return buffer.wrapped ? 0 : counted();
    }
    const StorageLock lock = storage.mutex.take();
    bool unbudgeted = false;
    if (Residency* residency = buffer.more.load(std::memory_order_relaxed)) {
        residency->for_each_replica([&](Replica& replica) {
            if (replica.gpu == nullptr) {
                Budget& budget = storage.devices.space(replica.device).budget;
                budget.expect_free(replica);
                unbudgeted |= !budget.limited() && !replica.borrowed;
            }
        });
    }
    return unbudgeted ? counted() : 0;
}

void release(BufferState& buffer) noexcept {
    StorageCore& storage = *buffer.storage;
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
    [](Variable& variable) noexcept { return expect_free(as_buffer(variable)); },
    [](Variable& variable) noexcept { as_buffer(variable).storage->gpu_blocks.retire_gpu_blocks(as_buffer(variable)); },
    [](Variable& variable) noexcept { release(as_buffer(variable)); },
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
    return {Internals::handle<Var>(static_cast<Variable*>(&buffer)), 0, size_bytes};
}

void wrap_memory(BufferState& buffer, std::span<std::byte> memory, std::shared_ptr<void> keeper) {
    StorageCore& storage = *buffer.storage;
    buffer.wrapped = true;
    buffer.block.store(memory.data(), std::memory_order_relaxed);
    buffer.copies.set_everywhere(only(0));
    // An empty wrap overlaps nothing, but has a keeper too.
    const Region bytes = Region::range(buffer.origin(), buffer.origin() + memory.size());
    if (bytes.empty()) {
        storage.residencies.make_residency(buffer).keeper = std::move(keeper);
        return;
    }
    storage.core->tracking.place(buffer, bytes, std::move(keeper));
    if (inherit_spread(buffer)) {
        storage.planner.attend();
    }
}

}  // namespace rwflow::detail
