// The small blocks that one thread keeps for one pool.
//
// Note [Reaching a cache]
// A cache is used by its thread between `enter` and `leave`, or by whoever holds the pool's lock. If that is
// another thread, it first sets `claimed`, fences, and waits until `busy` is clear. The owner sets `busy`, fences,
// and backs off if `claimed` is set. So one of them sees the other. Claims are rare, so the claimer pays for both
// fences with `os::fence_all_threads`, and the owner only restrains the compiler. Where the system cannot do that,
// both sides use sequentially consistent accesses.
//
// Note [Credit]
// The pool counts live bytes plus every cache's credit, and keeps that sum within the limit. A thread allocates
// from its cache by spending credit, and earns it by releasing there. Before the pool refuses for the limit it
// takes all credit back, so the limit is exact.
//
// Note [Who outlives whom]
// The thread and the pool each hold a reference to the cache, and neither calls the other when it ends. A thread
// that exits sets `abandoned`, and the pool gives the cache to the next new thread. A pool that dies clears `pool`,
// and the thread drops the cache when it next makes one. The C++ runtime keeps a library loaded while threads have
// destructors in it, so `dlclose` is safe.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "engine/support/cpu.hpp"
#include "storage/pool/size_classes.hpp"

namespace rwflow::detail {

class PoolState;

/// A number with one writer at a time. Relaxed: other threads read it only for statistics, or as a hint.
template <class T>
class Gauge {
public:
    [[nodiscard]] T get() const noexcept { return value_.load(std::memory_order_relaxed); }
    void set(T value) noexcept { value_.store(value, std::memory_order_relaxed); }

private:
    std::atomic<T> value_{0};
};

struct alignas(cache_line_bytes) ThreadCache {
    struct Bin {
        static constexpr std::uint32_t max_blocks = 31;
        Gauge<std::uint32_t> count;
        std::uint32_t capacity = 0;
        std::array<void*, max_blocks> blocks{};
    };

    explicit ThreadCache(const PoolState* owner) noexcept;

    /// False if the cache is claimed. `leave` must follow either way. See Note [Reaching a cache].
    template <bool fenced>
    bool enter() noexcept {
        busy.store(true, fenced ? std::memory_order_seq_cst : std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        // At least acquire, to see what the last claimer did.
        return __builtin_expect(!claimed.load(fenced ? std::memory_order_seq_cst : std::memory_order_acquire), 1);
    }
    // Release shows the next claimer what this thread did.
    void leave() noexcept { busy.store(false, std::memory_order_release); }

    /// Null if there is no block or too little credit.
    void* pop(std::size_t size_class, std::size_t size_bytes) noexcept {
        Bin& bin = bins[size_class];
        const std::uint32_t count = bin.count.get();
        const std::size_t credit = credit_bytes.get();
        if (count == 0 || credit < size_bytes) [[unlikely]] {
            return nullptr;
        }
        credit_bytes.set(credit - size_bytes);
        hits.set(hits.get() + 1);
        bin.count.set(count - 1);
        return bin.blocks[count - 1];
    }

    /// False if there is no room, or if the pool should look at the block: it may be another node's, no block
    /// of the pool at all, or the one that was released last.
    bool push(std::size_t size_class, void* block, std::size_t size_bytes) noexcept {
        Bin& bin = bins[size_class];
        const std::uint32_t count = bin.count.get();
        const std::size_t credit = credit_bytes.get() + size_bytes;
        if (count == bin.capacity || credit > tuning::thread_slack_bytes ||
            reinterpret_cast<std::uintptr_t>(block) - home_start >= home_bytes ||
            (count != 0 && bin.blocks[count - 1] == block)) [[unlikely]] {
            return false;
        }
        credit_bytes.set(credit);
        bin.blocks[count] = block;
        bin.count.set(count + 1);
        return true;
    }

    /// The bytes of its blocks from `first_class` on.
    [[nodiscard]] std::size_t held_bytes(std::size_t first_class = 0) const noexcept;

    /// Relaxed: it is only compared, and whoever makes a new pool at the same address has seen the old one die.
    std::atomic<const PoolState*> pool;
    /// The `thread_identity` of its thread, or 0. Relaxed: a thread only looks for its own, which it wrote itself.
    std::atomic<std::uintptr_t> thread{0};
    std::atomic<bool> busy{false};
    std::atomic<bool> claimed{false};
    std::atomic<bool> abandoned{false};
    /// Where all its blocks are.
    unsigned node = 0;
    /// A segment of that node. If it has been released since, `push` only notices less.
    std::uintptr_t home_start = 0;
    std::size_t home_bytes = 0;
    Gauge<std::size_t> credit_bytes;
    Gauge<std::uint64_t> hits;
    std::array<Bin, class_count> bins;
};

/// Differs between threads that exist at one time. In a shared library, a `thread_local` would cost a call.
inline std::uintptr_t thread_identity() noexcept {
    return reinterpret_cast<std::uintptr_t>(__builtin_thread_pointer());
}

/// The calling thread's cache for `pool`, or null.
ThreadCache* find_own_cache(const PoolState* pool) noexcept;
/// Prepares for `own_cache`. False if the thread is exiting or there is no memory.
bool make_room_for_cache() noexcept;
void own_cache(std::shared_ptr<ThreadCache> cache) noexcept;

}  // namespace rwflow::detail
