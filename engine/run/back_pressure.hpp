// How far a pusher may run ahead (rule 13).
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <rwflow/options.hpp>
#include <vector>

#include "engine/run/executor.hpp"
#include "engine/run/slack.hpp"

namespace rwflow::detail {

/// A count of ended operations. Each worker has its own, so that ending one writes no shared line.
struct alignas(2 * cache_line_bytes) Tally {
    std::atomic<std::uint64_t> ended{0};
};

// All counts are relaxed: they publish nothing, and a stale one only makes a pusher look again. A wake-up can
// be missed, which is why a throttled pusher also looks every `throttle_tick`.
class BackPressure {
public:
    BackPressure(const Options& options, int workers);

    // For pushers, who hold the lock of their shard.

    /// Whether a push that holds no bytes may go ahead without a look at the workers' counts.
    [[nodiscard]] bool has_credit(std::size_t shard) const noexcept {
        return accounts_[shard].pushed < accounts_[shard].credit;
    }
    void count_push(std::size_t shard, std::size_t bytes) noexcept {
        ++accounts_[shard].pushed;
        if (bytes != 0) [[unlikely]] {
            pending_bytes_.fetch_add(bytes, std::memory_order_relaxed);
        }
    }

    /// A buffer is dropped, and stays allocated until its operations have ended. Returns what its release must take off
    /// again. Small ones are added up, and the one that fills a batch carries it.
    [[nodiscard]] std::size_t count_drop(std::size_t shard, std::size_t bytes) noexcept {
        std::size_t& batch_bytes = accounts_[shard].dropped_bytes;
        if ((batch_bytes += bytes) <= options_.max_pending_bytes / tuning::byte_batches) {
            return 0;
        }
        pending_bytes_.fetch_add(batch_bytes, std::memory_order_relaxed);
        return std::exchange(batch_bytes, 0);
    }
    /// Whether a push that allocates so much must look for room.
    [[nodiscard]] bool may_lack(std::size_t new_bytes) const noexcept {
        return pending_bytes_.load(std::memory_order_relaxed) + guessed_bytes() + new_bytes >
               options_.max_pending_bytes;
    }
    /// The bytes that a push needs room for: see `PushDetails::new_bytes`.
    [[nodiscard]] std::size_t demand(std::size_t held_bytes, std::size_t new_bytes) const noexcept;

    // For pushers who hold every shard.

    /// Makes the next `has_room` count.
    void withdraw_credit() noexcept;
    /// Shares the room that there is among the first `shards`.
    [[nodiscard]] bool has_room(std::size_t shard, std::size_t shards, std::size_t bytes) noexcept;
    [[nodiscard]] std::uint64_t pushed() const noexcept;
    [[nodiscard]] std::uint64_t ended() const noexcept;
    /// For a pusher that has found no room. Returns whether it is to call `adjust_limits`. See Note [Slack].
    [[nodiscard]] bool note_refusal() noexcept;
    [[nodiscard]] std::uint64_t horizon() const noexcept { return slack_.horizon(); }
    void adjust_limits(const Survey& survey) noexcept;
    /// Has `signal` raised when it is worth trying again.
    void enlist(Signal& signal);
    void delist(Signal& signal) noexcept;
    /// Forgets what is pending: in a forked child, none of it will end.
    void reset() noexcept;

    // For any thread that holds none of the engine's locks.

    /// Memory that counted for so much now counts for so much.
    void recount(std::size_t before_bytes, std::size_t after_bytes, Executor& executor) noexcept;
    /// Counts dropped memory whose size cannot be estimated yet, or takes it off again. It stands for a share of the
    /// limit, unless the pusher is what holds it up.
    void count_unknown_size(bool added, Executor& executor) noexcept;
    /// Never 0, and grows with each `reset`.
    [[nodiscard]] std::uint64_t generation() const noexcept { return generation_; }

    // For whoever ends an operation.

    Tally& tally_of(int worker) noexcept { return tallies_[static_cast<std::size_t>(worker)]; }
    void count_end(Tally* own, std::size_t bytes, Executor& executor) noexcept {
        std::uint64_t count = 0;
        if (own != nullptr) [[likely]] {
            count = own->ended.load(std::memory_order_relaxed) + 1;
            own->ended.store(count, std::memory_order_relaxed);
        } else {
            count = tallies_.back().ended.fetch_add(1, std::memory_order_relaxed) + 1;
        }
        if (bytes != 0 || (count & check_mask_) == 0) [[unlikely]] {
            wake_pushers(bytes, executor);
        }
    }

    std::mutex mutex;  // Guards `throttled_`. After the graph's lock.

private:
    struct alignas(2 * cache_line_bytes) Account {
        std::uint64_t pushed = 0;
        std::uint64_t credit = 0;
        std::size_t dropped_bytes = 0;
    };

    void wake_pushers(std::size_t freed_bytes, Executor& executor) noexcept;
    void wake_all(Executor& executor) noexcept;
    /// What stands in for the unknown sizes. Capped, so that no sum wraps.
    [[nodiscard]] std::size_t guessed_bytes() const noexcept {
        const int count = std::min(unknown_sizes_.load(std::memory_order_relaxed), 2 * tuning::most_unknown_sizes);
        return count * (std::min(options_.max_pending_bytes, Slack::unlimited) / tuning::most_unknown_sizes);
    }

    const Options& options_;
    std::vector<Tally> tallies_;  // The last is shared by all threads that have none.
    const std::uint64_t check_mask_;
    std::atomic<std::uint64_t> wake_at_{0};  // The count of ended operations; 0 if nobody is throttled.
    std::vector<Signal*> throttled_;
    std::uint64_t generation_ = 1;

    std::array<Account, tuning::max_shards> accounts_;
    Slack slack_;

    alignas(2 * cache_line_bytes) std::atomic<std::size_t> pending_bytes_{0};
    std::atomic<int> unknown_sizes_{0};
};

}  // namespace rwflow::detail
