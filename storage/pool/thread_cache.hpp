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
// The pool owns the caches, and a thread keeps only its number. So nothing runs when a thread exits: a destructor
// there would keep the library loaded after `dlclose`, or run in it while it is unmapped. A thread that is new to
// the pool takes over the cache of one that the kernel no longer knows.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "engine/base/cpu.hpp"
#include "engine/base/process.hpp"
#include "storage/pool/size_classes.hpp"

namespace rwflow::detail {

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

    static constexpr std::uint64_t nobody = UINT64_MAX;

    ThreadCache() noexcept;

    /// These need the pool's lock. With `quick`, the calling thread may use just `pop` and `push`.
    void take_over(bool quick) noexcept;
    void abandon() noexcept;
    [[nodiscard]] bool is_abandoned() const noexcept;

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

    /// The `thread_number` of its thread. Relaxed: a thread only looks for its own, which it wrote itself.
    std::atomic<std::uint64_t> thread{nobody};
    /// The same, if it is `quick`.
    std::atomic<std::uint64_t> quick_thread{nobody};
    std::atomic<bool> busy{false};
    std::atomic<bool> claimed{false};
    /// Where all its blocks are.
    unsigned node = 0;
    /// A segment of that node. If it has been released since, `push` only notices less.
    std::uintptr_t home_start = 0;
    std::size_t home_bytes = 0;
    Gauge<std::size_t> credit_bytes;
    Gauge<std::uint64_t> hits;
    std::array<Bin, class_count> bins;
    os::ThreadMark mark;
};

/// No two threads ever have the same. 0 until the thread has had a cache.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local std::uint64_t thread_number = 0;

}  // namespace rwflow::detail
