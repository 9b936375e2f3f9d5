#include "engine/run/back_pressure.hpp"

#include <algorithm>
#include <bit>

namespace rwflow::detail {
namespace {

// Small enough that sums of limits and counts do not wrap.
constexpr std::uint64_t unlimited = std::uint64_t{1} << 62;

constexpr unsigned max_doublings = 62;

std::uint64_t scaled(std::uint64_t limit, unsigned doublings) noexcept {
    return limit > unlimited >> doublings ? unlimited : limit << doublings;
}

}  // namespace

// Each worker checks often enough that the wake-up comes before another eighth of the backlog has ended.
BackPressure::BackPressure(const Options& options, int workers)
    : options_{options},
      tallies_(static_cast<std::size_t>(workers) + 1),
      check_mask_{std::bit_floor(std::max<std::uint64_t>(options.max_pending_ops / 8 / tallies_.size(), 1)) - 1} {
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

bool BackPressure::has_room(std::size_t shard, std::size_t shards, std::size_t bytes) noexcept {
    const std::size_t pending_bytes = pending_bytes_.load(std::memory_order_relaxed);
    const auto fits = [&](std::uint64_t limit_bytes) {  // One operation alone may hold any amount.
        return bytes == 0 || pending_bytes == 0 ||
               (pending_bytes <= limit_bytes && bytes <= limit_bytes - pending_bytes);
    };
    if (!has_credit(shard)) {
        const std::uint64_t pending = pushed() - ended();
        if (pending <= options_.max_pending_ops / 2 && pending_bytes <= options_.max_pending_bytes / 2 &&
            fits(options_.max_pending_bytes)) {
            doublings_ = 0;
        }
        const std::uint64_t limit = scaled(options_.max_pending_ops, doublings_);
        if (pending >= limit) {
            return false;
        }
        const std::uint64_t room = doublings_ == 0 ? limit - pending : 0;  // If raised, each push looks for the drain.
        for (Account& account : std::span{accounts_}.first(shards)) {
            account.credit = account.pushed + room / shards;
        }
        accounts_[shard].credit += room % shards;
    }
    const std::uint64_t limit_bytes = scaled(options_.max_pending_bytes, doublings_);
    return limit_bytes == unlimited || fits(limit_bytes);
}

bool BackPressure::enlist(Signal& signal, Clock::time_point waiting_since) {
    const auto now = Clock::now();
    const std::uint64_t count = ended();
    if (std::exchange(last_ended_, count) != count) {
        last_progress_ = now;
    }
    if (std::chrono::duration<double>{now - std::max(last_progress_, waiting_since)} >= options_.stall_interval) {
        doublings_ = std::min(doublings_ + 1, max_doublings);
        withdraw_credit();
        last_progress_ = now;
        return false;
    }
    const std::lock_guard guard{mutex};
    throttled_.push_back(&signal);
    const std::uint64_t half = scaled(options_.max_pending_ops, doublings_) / 2;
    wake_at_.store(std::max(pushed(), count + 1 + half) - half, std::memory_order_relaxed);
    return true;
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
    doublings_ = 0;
    pending_bytes_.store(0, std::memory_order_relaxed);
    wake_at_.store(0, std::memory_order_relaxed);
    throttled_.clear();
}

}  // namespace rwflow::detail
