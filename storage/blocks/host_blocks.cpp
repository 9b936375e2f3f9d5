#include "storage/blocks/host_blocks.hpp"

#include "engine/base/scope_exit.hpp"
#include "storage/devices/probed.hpp"

namespace rwflow::detail {

void HostBlocks::take_block(StorageLock& lock, Staging& staging, Replica& replica) {
    BufferState& buffer = replica.buffer;
    Space& memory = devices_.space(staging.device);
    std::exception_ptr refusal;
    while (buffer.size_bytes != 0 && replica.block.load(std::memory_order_relaxed) == nullptr) {
        if (mutex_.is_busy(buffer.residency())) {
            mutex_.wait(lock);
        } else if (!replica.granted.load(std::memory_order_relaxed)) {
            if (const auto error = request_in_body(lock, {.staging = &staging, .single = &replica})) {
                std::rethrow_exception(error);
            }
        } else {
            const std::uint64_t frees = memory.budget.frees();
            std::byte* block = nullptr;
            mutex_.while_busy(lock, buffer, [&] { block = devices_.allocate_off_gpu(replica); });
            replica.block.store(block, std::memory_order_release);
            if (block == nullptr && refusal != nullptr) {
                std::rethrow_exception(refusal);
            }
            if (block == nullptr) {  // Even a refusal gets one more try: others may share the resource.
                refusal = request_in_body(lock, {.staging = &staging, .single = &replica, .exhausted_at = frees});
            }
        }
    }
}

void HostBlocks::take_host_block_now(StorageLock& lock, BufferState& buffer) {
    Budget& budget = devices_.space(0).budget;
    if (budget.grant_now(buffer.residency().host)) {
        std::byte* block = nullptr;
        mutex_.while_busy(lock, buffer, [&] { block = devices_.allocate_off_gpu(buffer.residency().host); });
        buffer.residency().host.block.store(block, std::memory_order_release);
    }
    if (buffer.residency().host.block.load(std::memory_order_relaxed) == nullptr) {
        throw budget.refusal_of(buffer.residency().host);
    }
}

// Returns the error, if the request is refused.
std::exception_ptr HostBlocks::request_in_body(StorageLock& lock, Request wish) {
    Signal signal;
    wish.signal = &signal;
    reviewer_.request(wish);
    if (wish.state == Request::State::waiting) {
        const ScopeExit back{[&] {
            lock.lock();
            devices_.space(wish.staging->device)
                .budget.withdraw(wish);  // In case no thread could substitute for this one.
        }};
        lock.unlock();
        const ProbedSpan span{core_, trace::Event::memory_wait};
        core_.waiting.sleep(signal, never);
    }
    return wish.error;
}

}  // namespace rwflow::detail
