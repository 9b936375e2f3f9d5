// When and where a body started, in one word, so that `Engine::explain` can tell its age.
//
// Note [Ages]
// Reading a clock for each operation would cost a tenth of an empty one. So a worker reads a coarse clock, and as
// long as that stands still it hands the same stamp to more and more operations, up to `max_period`. Such a stamp is
// `inherited`: the body started then or later. Once the clock moves, or the worker sleeps, each gets its own again.
#pragma once

#include <cstdint>

namespace rwflow::detail {

struct StartStamp {
    static constexpr std::uint64_t tag = std::uint64_t{1} << 62;  // No `seq` has this bit, and no waiter's address.
    static constexpr std::uint64_t inherited = tag >> 1;
    static constexpr unsigned worker_shift = 42;

    [[nodiscard]] bool valid() const noexcept { return bits >> 62 == 1; }
    [[nodiscard]] bool exact() const noexcept { return (bits & inherited) == 0; }
    [[nodiscard]] int worker() const noexcept { return static_cast<int>((bits & (inherited - 1)) >> worker_shift); }
    [[nodiscard]] std::uint64_t milliseconds() const noexcept {
        return bits & ((std::uint64_t{1} << worker_shift) - 1);
    }

    static StartStamp now(int worker) noexcept;

    std::uint64_t bits = 0;
};

/// One thread's source of stamps.
class Stamper {
public:
    /// Until this is called, every stamp is exact.
    void allow_inheriting() noexcept { max_period_ = 8; }
    /// The next stamp will be exact.
    void expire() noexcept { left_ = 1; }

    /// The coarse clock, as of the last exact stamp.
    [[nodiscard]] std::uint64_t milliseconds() const noexcept { return last_.milliseconds(); }

    std::uint64_t next(int worker) noexcept {
        if (--left_ == 0) [[unlikely]] {
            return renew(worker);
        }
        return last_.bits;
    }

private:
    std::uint64_t renew(int worker) noexcept;

    StartStamp last_;
    unsigned left_ = 1;
    unsigned period_ = 1;
    unsigned max_period_ = 1;
};

}  // namespace rwflow::detail
