// Lifetimes as a sequence of allocations and releases, and what a plain best-fit allocator needs for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "tools/commands/run/lifetimes.hpp"

namespace rwflow::bench {

struct Event {
    std::size_t block = 0;  ///< The index of its lifetime.
    std::size_t size_bytes = 0;
    bool allocates = false;
};

/// At one time, releases come first; then the order is that of the list. Every lifetime must have `lower < upper`.
inline std::vector<Event> events_of(const std::vector<workloads::Lifetime>& lifetimes) {
    std::vector<Event> events;
    for (std::size_t block = 0; block < lifetimes.size(); ++block) {
        events.push_back({block, lifetimes[block].size_bytes, true});
        events.push_back({block, lifetimes[block].size_bytes, false});
    }
    const auto key = [&](const Event& event) {
        const workloads::Lifetime& lifetime = lifetimes[event.block];
        return std::tuple{event.allocates ? lifetime.lower : lifetime.upper, event.allocates, event.block};
    };
    std::sort(events.begin(), events.end(), [&](const Event& a, const Event& b) { return key(a) < key(b); });
    return events;
}

inline std::size_t peak_live_bytes(const std::vector<Event>& events) {
    std::size_t live = 0;
    std::size_t peak = 0;
    for (const Event& event : events) {
        live = event.allocates ? live + event.size_bytes : live - event.size_bytes;
        peak = std::max(peak, live);
    }
    return peak;
}

/// The high-water mark of one endless address space with no rounding. A block goes to the start of the smallest
/// gap that holds it, the lowest of equal ones, and neighbouring gaps join.
inline std::size_t best_fit_bytes(const std::vector<Event>& events) {
    std::map<std::size_t, std::size_t> size_at;
    std::set<std::pair<std::size_t, std::size_t>> by_size;
    const auto add = [&](std::size_t start, std::size_t size) {
        size_at.emplace(start, size);
        by_size.emplace(size, start);
    };
    const auto remove = [&](std::size_t start) {
        const std::size_t size = size_at.extract(start).mapped();
        by_size.erase({size, start});
        return size;
    };
    add(0, SIZE_MAX);

    std::vector<std::size_t> starts(events.size() / 2);
    std::size_t high_water = 0;
    for (const Event& event : events) {
        std::size_t& start = starts[event.block];
        std::size_t size = event.size_bytes;
        if (event.allocates) {
            start = by_size.lower_bound({size, 0})->second;
            if (const std::size_t rest = remove(start) - size; rest != 0) {
                add(start + size, rest);
            }
            high_water = std::max(high_water, start + size);
            continue;
        }
        if (size_at.contains(start + size)) {
            size += remove(start + size);
        }
        if (const auto next = size_at.lower_bound(start); next != size_at.begin()) {
            if (const auto [before, before_size] = *std::prev(next); before + before_size == start) {
                size += remove(before);
                start = before;
            }
        }
        add(start, size);
    }
    return high_water;
}

}  // namespace rwflow::bench
