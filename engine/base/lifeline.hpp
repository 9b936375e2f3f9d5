// Keeps an object alive for its many dependants, with no count that all threads write.
//
// While the object's owner is there, nothing can be the last, so each thread counts in a stripe of its own. When the
// owner goes it closes the stripes and adds them up. From then on one count serves. Linux's `percpu_ref` is the model.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "engine/base/cpu.hpp"

namespace rwflow::detail {

/// A member of the object. Any thread may use it.
class Lifeline {
public:
    /// For the owner, before any other call.
    void hold(std::shared_ptr<void> object) noexcept { object_ = std::move(object); }
    /// The owner goes. This may destroy the object.
    void close() noexcept {
        std::int64_t sum = -for_the_owner;
        for (Stripe& stripe : stripes_) {
            sum += stripe.twice_the_count.fetch_or(closed, std::memory_order_acq_rel) / 2;
        }
        add_to_total(sum);
    }

    /// For the owner, or for another dependant.
    void acquire() noexcept { add(1); }
    /// This may destroy the object.
    void release() noexcept { add(-1); }

private:
    static constexpr std::int64_t closed = 1;
    static constexpr std::int64_t for_the_owner = std::int64_t{1} << 62;
    struct alignas(2 * cache_line_bytes) Stripe {
        std::atomic<std::int64_t> twice_the_count{0};
    };

    // Acquire and release, here and in `close`: whoever destroys the object comes after every other use of it.
    void add(std::int64_t change) noexcept {
        if (own_stripe == 0) [[unlikely]] {
            own_stripe = stripes_given.fetch_add(1, std::memory_order_relaxed) + 1;
        }
        Stripe& stripe = stripes_[own_stripe % stripes_.size()];
        if ((stripe.twice_the_count.fetch_add(2 * change, std::memory_order_acq_rel) & closed) != 0) [[unlikely]] {
            add_to_total(change);
        }
    }
    void add_to_total(std::int64_t change) noexcept {
        if (total_.fetch_add(change, std::memory_order_acq_rel) + change == 0) {
            const std::shared_ptr<void> last = std::move(object_);
        }
    }

    [[gnu::tls_model("initial-exec")]] static inline constinit thread_local unsigned own_stripe = 0;
    static inline constinit std::atomic<unsigned> stripes_given{0};

    std::array<Stripe, 32> stripes_;
    std::atomic<std::int64_t> total_{for_the_owner};
    std::shared_ptr<void> object_;
};

}  // namespace rwflow::detail
