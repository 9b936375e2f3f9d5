// The bytes of a wrap that pending operations on devices name. The program cannot have changed those, so only their
// copies outlast a wait. See Note [Wrapped memory on devices].
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "storage/regions/wraps.hpp"

namespace rwflow::detail {

/// Guarded by the storage's lock.
class WrapUses {
public:
    /// For a push, before `add`. `generation` is that of the storage's lock.
    void forget_doubtful_copies(BufferState& wrap, std::uint64_t generation) {
        if (std::exchange(generation_, generation) != generation) {
            pending_.clear();  // In a forked child, the parent's operations never end.
        }
        const Addresses& addresses = wrap.core->shards().addresses;
        const std::uint64_t waits = addresses.waits.load(std::memory_order_relaxed);
        if (waits == waits_ && !addresses.has_callbacks.load(std::memory_order_relaxed)) {
            return;
        }
        std::size_t first = 0;
        for (auto range = pending_.begin(); range != pending_.end(); range = pending_.upper_bound(*range)) {
            keep_only_host(wrap, {first, std::max(first, range->first)});
            first = std::max(first, range->second);
        }
        keep_only_host(wrap, {first, wrap.size_bytes});
        waits_ = waits;
    }
    void add(ByteRange range) { pending_.emplace(range.begin, range.end); }
    void remove(ByteRange range) noexcept {
        if (const auto found = pending_.find({range.begin, range.end}); found != pending_.end()) {
            pending_.erase(found);
        }
    }

private:
    std::multiset<std::pair<std::size_t, std::size_t>> pending_;
    std::uint64_t waits_ = 0;
    std::uint64_t generation_ = 0;
};

}  // namespace rwflow::detail
