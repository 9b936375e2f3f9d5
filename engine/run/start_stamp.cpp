#include "engine/run/start_stamp.hpp"

#include <algorithm>

#include "engine/base/clocks.hpp"

namespace rwflow::detail {

StartStamp StartStamp::now(int worker) noexcept {
    return {tag | (static_cast<std::uint64_t>(worker) << worker_shift) % inherited | os::coarse_milliseconds()};
}

[[gnu::noinline]] std::uint64_t Stamper::renew(int worker) noexcept {
    const StartStamp fresh = StartStamp::now(worker);
    period_ = fresh.milliseconds() == last_.milliseconds() ? std::min(2 * period_, max_period_) : 1;
    left_ = period_;
    last_ = {fresh.bits | StartStamp::inherited};
    return fresh.bits;
}

}  // namespace rwflow::detail
