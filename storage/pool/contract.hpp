// Notices a memory resource that breaks its contract, which would otherwise corrupt memory or hang.
#pragma once

#include <atomic>
#include <mutex>
#include <rwflow/memory_resource.hpp>
#include <stdexcept>
#include <string>
#include <thread>

#include "engine/base/assert.hpp"

namespace rwflow::detail {

/// As `resource.allocate`.
/// @throws std::logic_error  if the block is not aligned as asked. The resource has it back.
inline void* allocate_aligned(MemoryResource& resource, std::size_t size_bytes, std::size_t alignment_bytes) {
    void* block = resource.allocate(size_bytes, alignment_bytes);
    if (reinterpret_cast<std::uintptr_t>(block) % alignment_bytes != 0) {
        resource.release(block, size_bytes, alignment_bytes);
        throw std::logic_error{"cannot allocate: the memory resource returned a block that is not aligned to " +
                               std::to_string(alignment_bytes) +
                               " bytes. Make its allocate honour the alignment, as std::aligned_alloc does."};
    }
    return block;
}

/// The lock of a pool. Only the resource is called under it, so only the resource can bring its holder back.
class PoolMutex {
public:
    void lock() noexcept {
        // Relaxed: a thread finds its own id here only if it has stored that itself.
        if (holder_.load(std::memory_order_relaxed) == std::this_thread::get_id()) [[unlikely]] {
            die("a memory resource has used the pool that called it, or has forked, which would hang. Let the "
                "resource take its own memory from elsewhere, and fork outside it",
                __FILE__, __LINE__);
        }
        mutex_.lock();
        holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    }
    void unlock() noexcept {
        holder_.store({}, std::memory_order_relaxed);
        mutex_.unlock();
    }

private:
    std::mutex mutex_;
    std::atomic<std::thread::id> holder_{};
};

}  // namespace rwflow::detail
