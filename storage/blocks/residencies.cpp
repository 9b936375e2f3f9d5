#include "storage/blocks/residencies.hpp"

#include "storage/devices/probed.hpp"

namespace rwflow::detail {

Residency& Residencies::make_residency(BufferState& buffer) {
    if (buffer.more.load(std::memory_order_acquire) == nullptr) {
        const StorageLock lock = mutex_.take();
        if (buffer.more.load(std::memory_order_relaxed) == nullptr) {
            // The residency has no effect until it is published, so the deleter must not run before.
            const std::shared_ptr<Residency> made{
                new Residency{buffer}, [this](Residency* ended) {
                    ended->buffer.more.load(std::memory_order_relaxed) == ended ? end_residency(ended) : delete ended;
                }};
            made->self = made;
            made->host.borrowed = buffer.wrapped;
            made->host.granted.store(buffer.wrapped, std::memory_order_relaxed);
            buffer.pins.fetch_add(1, std::memory_order_relaxed);
            buffer.more.store(made.get(), std::memory_order_release);
        }
    }
    return buffer.residency();
}

void Residencies::free_blocks(BufferState& buffer) noexcept {
    gpu_blocks_.retire_gpu_blocks(buffer);
    // The pool first: an operation that the budget grants must find the room there.
    buffer.residency().for_each_replica([&](Replica& replica) {
        std::byte* block = replica.block.exchange(nullptr, std::memory_order_relaxed);
        if (block != nullptr && !replica.borrowed) {
            Pool& pool = replica.pool != nullptr ? *replica.pool : devices_.space(0).pool;
            pool.release(block, buffer.size_bytes, buffer.alignment_bytes);
            note_level(core_, pool, replica.device);
        }
    });
    const StorageLock lock = mutex_.take();
    buffer.residency().for_each_replica([&](Replica& replica) {
        if (replica.gpu == nullptr) {
            devices_.space(replica.device).budget.release(replica);
        }
    });
    buffer.size_bytes = unknown_size;
    buffer.reset_copies(0, 0);
}

void Residencies::reserve_host_block(BufferState& buffer) {
    make_residency(buffer);
    StorageLock lock = mutex_.take();
    host_blocks_.take_host_block_now(lock, buffer);
}

void Residencies::lend(const BufferRange& owner, std::size_t offset_bytes, BufferState& borrower) {
    make_residency(borrower);
    auto keeper = std::make_shared<Var>(owner.handle);
    const StorageLock lock = mutex_.take();
    if (Replica& host = borrower.residency().host;
        host.users.empty() && !host.granted.load(std::memory_order_relaxed)) {
        host.borrowed = true;
        host.block.store(BufferState::of(owner).block.load(std::memory_order_relaxed) + offset_bytes,
                         std::memory_order_release);
        host.granted.store(true, std::memory_order_release);
        borrower.residency().keeper = std::move(keeper);
    }
}

// The last owner of a residency returns the buffer's blocks.
void Residencies::end_residency(Residency* residency) noexcept {
    BufferState& buffer = residency->buffer;
    free_blocks(buffer);
    residency->for_each_replica([&](Replica& replica) { &replica != &residency->host ? delete &replica : void(); });
    delete residency;
    core_.tracking.let_go(buffer);
    lifeline_.release();
}

}  // namespace rwflow::detail
