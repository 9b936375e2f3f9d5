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
            if (devices_.try_take_block(lock, replica)) {
                return;
            }
            if (refusal != nullptr) {
                std::rethrow_exception(refusal);
            }
            // Even a refusal gets one more try: others may share the resource.
            refusal = request_in_body(lock, {.staging = &staging, .single = &replica, .exhausted_at = frees});
        }
    }
}

// Returns the error, if the request is refused.
std::exception_ptr HostBlocks::request_in_body(StorageLock& lock, Request wish) {
    Signal signal;
    wish.signal = &signal;
    pager_.request(lock, wish);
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
