// Many spin locks, of which a thread holds any subset. An object is guarded by the stripe that its address hashes to.
//
// Note [Taking stripes]
// A thread waits for a stripe only while all that it holds are lower, so no cycle of waits can form. To get more out
// of that order it only tries. If that fails, it lets go of all, and starts again with the larger set.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "engine/base/spin_lock.hpp"

namespace rwflow::detail {

/// `lock` and `unlock` take every stripe.
template <std::size_t Count>
class StripedLock {
    static_assert(Count > 0 && Count <= 64, "a set of stripes is one word");

public:
    /// One bit for each stripe.
    using Set = std::uint64_t;

    [[nodiscard]] static std::size_t stripe_of(const void* object) noexcept {
        return ((reinterpret_cast<std::uintptr_t>(object) * 0x9e3779b97f4a7c15 >> 32U) * Count) >> 32U;
    }
    [[nodiscard]] static Set set_of(const void* object) noexcept { return Set{1} << stripe_of(object); }

    class Guard {
    public:
        Guard(StripedLock& stripes, Set wanted) noexcept : stripes_{stripes}, held_{wanted} { stripes_.lock(held_); }
        Guard(const Guard&) = delete;
        Guard& operator=(const Guard&) = delete;
        ~Guard() { stripes_.unlock(held_); }

        [[nodiscard]] bool holds(Set wanted) const noexcept { return (wanted & ~held_) == 0; }
        /// Adds `wanted`. Returns false if it had to let go meanwhile, so that what the caller has read is stale.
        [[nodiscard]] bool widen(Set wanted) noexcept {
            for (Set missing = wanted & ~held_; missing != 0; missing = wanted & ~held_) {
                if (!stripes_.lowest(missing).try_lock()) {
                    stripes_.unlock(held_);
                    held_ |= wanted;
                    stripes_.lock(held_);
                    return false;
                }
                held_ |= missing & ~(missing - 1);
            }
            return true;
        }

    private:
        StripedLock& stripes_;
        Set held_;
    };

    void lock(Set set = all) noexcept {
        for (; set != 0; set &= set - 1) {
            lowest(set).lock();
        }
    }
    void unlock(Set set = all) noexcept {
        for (; set != 0; set &= set - 1) {
            lowest(set).unlock();
        }
    }

private:
    static constexpr Set all = ~Set{0} >> (64 - Count);

    struct alignas(2 * cache_line_bytes) Stripe : SpinLock {};

    SpinLock& lowest(Set set) noexcept { return stripes_[std::countr_zero(set)]; }

    std::array<Stripe, Count> stripes_;
};

}  // namespace rwflow::detail
