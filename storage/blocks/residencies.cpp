#include "storage/blocks/residencies.hpp"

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
            made->host.future = devices_.future_on_host(buffer);
            made->watched = devices_.spills() || buffer.is_file;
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
            devices_.release_off_gpu(replica, block);
        }
    });
    if (const Extent extent = std::exchange(buffer.residency().extent, {}); extent.size_bytes != 0) {
        devices_.spill_file().give_back(extent);
    }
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
    devices_.take_host_block_now(lock, buffer);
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
    const std::vector<BufferSegment*> segments = residency->all_segments();
    for (BufferSegment* segment : segments) {
        free_blocks(segment->buffer);
    }
    free_blocks(buffer);
    for (BufferSegment* segment : segments) {
        const std::shared_ptr<Residency> last = std::move(segment->buffer.residency().self);
    }
    delete residency;
    core_.tracking.let_go(buffer);
    lifeline_.release();
}

}  // namespace rwflow::detail
