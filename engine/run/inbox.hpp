// The ready operations that threads other than the workers have pushed to one shard.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <new>
#include <span>

#include "engine/base/spin_lock.hpp"
#include "engine/graph/operation.hpp"

namespace rwflow::detail {

// The pusher holds the shard's lock anyway. So posting takes no atomic step of its own, and that lock stands for the
// queue's in Note [Sleeping]. Workers take without a lock: they copy a batch, and keep it if `head_` has not moved.
class alignas(2 * cache_line_bytes) Inbox {
public:
    /// Before the first post.
    void set_capacity(std::size_t count) noexcept { capacity_ = std::bit_ceil(count); }

    /// Under the shard's lock. Returns false if it is full.
    [[nodiscard]] bool post(Operation& operation) noexcept {
        if (posted_ == room_until_ && !find_room()) [[unlikely]] {
            return false;
        }
        slots_[posted_ & (capacity_ - 1)].store(&operation, std::memory_order_relaxed);
        tail_.store(++posted_, std::memory_order_release);  // Publishes the slot and the record.
        prefetch_to_write(&slots_[(posted_ + 2 * slots_per_line) & (capacity_ - 1)]);
        return true;
    }

    /// The oldest, as many as fit. Gives up if another worker is quicker.
    std::span<Operation*> take(std::span<Operation*> room) noexcept {
        std::uint64_t head = head_.load(std::memory_order_relaxed);
        const std::uint64_t tail = tail_.load(std::memory_order_acquire);
        const auto taken = room.first(tail > head ? std::min<std::uint64_t>(room.size(), tail - head) : 0);
        for (std::size_t index = 0; index < taken.size(); ++index) {
            taken[index] = slots_[(head + index) & (capacity_ - 1)].load(std::memory_order_relaxed);
        }
        // Release: these reads come before the pusher's next use of the slots.
        const bool kept =
            !taken.empty() && head_.compare_exchange_strong(head, head + taken.size(), std::memory_order_release);
        return kept ? taken : std::span<Operation*>{};
    }

    /// A hint.
    [[nodiscard]] std::size_t size() const noexcept {
        const std::uint64_t tail = tail_.load(std::memory_order_relaxed);
        return tail - std::min(tail, head_.load(std::memory_order_relaxed));
    }
    [[nodiscard]] bool looks_empty() const noexcept { return size() == 0; }
    [[nodiscard]] bool surely_empty(const SpinLock& shard_lock) const noexcept {
        shard_lock.wait_until_free();
        return looks_empty();
    }

private:
    static constexpr std::size_t slots_per_line = cache_line_bytes / sizeof(void*);

    [[gnu::noinline]] bool find_room() noexcept {
        if (slots_ == nullptr) {
            slots_.reset(new (std::nothrow) std::atomic<Operation*>[capacity_]);
        }
        room_until_ = slots_ != nullptr ? head_.load(std::memory_order_acquire) + capacity_ : posted_;
        return posted_ != room_until_;
    }

    std::unique_ptr<std::atomic<Operation*>[]> slots_;  // NOLINT(*-avoid-c-arrays)
    std::size_t capacity_ = 0;
    alignas(2 * cache_line_bytes) std::uint64_t posted_ = 0;  // The pushers' copy of `tail_`.
    std::uint64_t room_until_ = 0;
    alignas(2 * cache_line_bytes) std::atomic<std::uint64_t> tail_{0};
    alignas(2 * cache_line_bytes) std::atomic<std::uint64_t> head_{0};
};

}  // namespace rwflow::detail
