#include "engine/run/back_pressure.hpp"

#include <algorithm>
#include <bit>

namespace rwflow::detail {

// Each worker checks often enough that the wake-up comes before another eighth of the backlog has ended.
BackPressure::BackPressure(const Options& options, int workers)
    : options_{options},
      tallies_(static_cast<std::size_t>(workers) + 1),
      check_mask_{std::bit_floor(std::max<std::uint64_t>(options.max_pending_ops / 8 / tallies_.size(), 1)) - 1},
      slack_{options} {
    throttled_.reserve(tallies_.size());
}

std::uint64_t BackPressure::ended() const noexcept {
    std::uint64_t sum = 0;
    for (const Tally& tally : tallies_) {
        sum += tally.ended.load(std::memory_order_relaxed);
    }
    return sum;
}

std::uint64_t BackPressure::pushed() const noexcept {
    std::uint64_t sum = 0;
    for (const Account& account : accounts_) {
        sum += account.pushed;
    }
    return sum;
}

void BackPressure::withdraw_credit() noexcept {
    for (Account& account : accounts_) {
        account.credit = 0;
    }
}

// The program may well keep what a push allocates, so a large allocation does not wait for the last dropped byte.
std::size_t BackPressure::demand(std::size_t held_bytes, std::size_t new_bytes) const noexcept {
    return held_bytes + std::min({new_bytes, (options_.max_pending_bytes - 1) / 2 + 1, SIZE_MAX - held_bytes});
}

bool BackPressure::has_room(std::size_t shard, std::size_t shards, std::size_t bytes) noexcept {
    const std::size_t known_bytes = pending_bytes_.load(std::memory_order_relaxed);
    const std::size_t pending_bytes = known_bytes + std::min(guessed_bytes(), SIZE_MAX - known_bytes);
    const auto fits = [bytes](std::size_t used_bytes, std::uint64_t limit_bytes) {
        // One operation alone may hold any amount.
        return bytes == 0 || used_bytes == 0 || (used_bytes <= limit_bytes && bytes <= limit_bytes - used_bytes);
    };
    if (slack_.creeps_bytes()) {
        slack_.note_ended(ended());
    }
    if (!has_credit(shard)) {
        const std::uint64_t pending = pushed() - ended();
        if (pending <= options_.max_pending_ops / 2 && pending_bytes <= options_.max_pending_bytes / 2 &&
            fits(pending_bytes, options_.max_pending_bytes)) {
            slack_.clear();
        }
        if (pending >= slack_.limit_ops()) {
            return false;
        }
        // If the limit is raised, each push looks for the drain.
        const std::uint64_t room = slack_.raises_ops() ? 0 : slack_.limit_ops() - pending;
        for (Account& account : std::span{accounts_}.first(shards)) {
            account.credit = account.pushed + room / shards;
        }
        accounts_[shard].credit += room % shards;
    }
    return slack_.limit_bytes() == Slack::unlimited ||
           fits(slack_.blames_pusher() ? known_bytes : pending_bytes, slack_.limit_bytes());
}

bool BackPressure::note_refusal() noexcept {
    slack_.note_ended(ended());
    return slack_.note_refusal(Clock::now());
}

void BackPressure::adjust_limits(const Survey& survey) noexcept {
    slack_.adjust(Clock::now(), survey);
    withdraw_credit();
}

void BackPressure::enlist(Signal& signal) {
    const std::lock_guard guard{mutex};
    throttled_.push_back(&signal);
    const std::uint64_t half = slack_.limit_ops() / 2;
    wake_at_.store(std::max(pushed(), ended() + 1 + half) - half, std::memory_order_relaxed);
}

void BackPressure::delist(Signal& signal) noexcept {
    const std::lock_guard guard{mutex};
    std::erase(throttled_, &signal);
    if (throttled_.empty()) {
        wake_at_.store(0, std::memory_order_relaxed);
    }
}

void BackPressure::wake_pushers(std::size_t freed_bytes, Executor& executor) noexcept {
    if (freed_bytes != 0) {
        pending_bytes_.fetch_sub(freed_bytes, std::memory_order_relaxed);
    }
    const std::uint64_t wake_at = wake_at_.load(std::memory_order_relaxed);
    if (wake_at == 0 || (freed_bytes == 0 && ended() < wake_at)) {
        return;
    }
    wake_all(executor);
}

void BackPressure::recount(std::size_t before_bytes, std::size_t after_bytes, Executor& executor) noexcept {
    if (after_bytes > before_bytes) {
        pending_bytes_.fetch_add(after_bytes - before_bytes, std::memory_order_relaxed);
    } else if (after_bytes < before_bytes) {
        wake_pushers(before_bytes - after_bytes, executor);
    }
}

void BackPressure::count_unknown_size(bool added, Executor& executor) noexcept {
    unknown_sizes_.fetch_add(added ? 1 : -1, std::memory_order_relaxed);
    if (!added && wake_at_.load(std::memory_order_relaxed) != 0) {
        wake_all(executor);
    }
}

void BackPressure::wake_all(Executor& executor) noexcept {
    const std::lock_guard guard{mutex};
    for (Signal* signal : throttled_) {
        executor.raise(*signal);
    }
    throttled_.clear();
    wake_at_.store(0, std::memory_order_relaxed);
}

void BackPressure::reset() noexcept {
    accounts_ = {};
    accounts_[0].pushed = ended();
    slack_.clear();
    ++generation_;
    unknown_sizes_.store(0, std::memory_order_relaxed);
    pending_bytes_.store(0, std::memory_order_relaxed);
    wake_at_.store(0, std::memory_order_relaxed);
    throttled_.clear();
}

}  // namespace rwflow::detail
