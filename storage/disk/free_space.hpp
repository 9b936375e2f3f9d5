// The free ranges of a file that grows on demand. Neighbours join, and a request takes the smallest range that fits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "engine/base/region.hpp"

namespace rwflow::detail {

/// It has no lock of its own.
class FreeSpace {
public:
    /// Returns the offset.
    std::size_t take(std::size_t size_bytes) {
        if (const auto fit = by_size_.lower_bound({size_bytes, 0}); fit != by_size_.end()) {
            const ByteRange range = remove(ends_.find(fit->second));
            add({range.begin + size_bytes, range.end});
            return range.begin;
        }
        const bool tail_is_free = !ends_.empty() && ends_.rbegin()->second == end_;
        const std::size_t begin = tail_is_free ? remove(std::prev(ends_.end())).begin : end_;
        end_ = begin + size_bytes;
        return begin;
    }

    void add(ByteRange range) {
        if (range.begin == range.end) {
            return;
        }
        if (const auto after = ends_.find(range.end); after != ends_.end()) {
            range.end = remove(after).end;
        }
        if (auto before = ends_.lower_bound(range.begin);
            before != ends_.begin() && (--before)->second == range.begin) {
            range.begin = remove(before).begin;
        }
        ends_.emplace(range.begin, range.end);
        by_size_.emplace(range.end - range.begin, range.begin);
    }

    /// Takes out every range of at least this size.
    std::vector<ByteRange> take_all_from(std::size_t size_bytes) {
        std::vector<ByteRange> taken;
        while (!by_size_.empty() && by_size_.rbegin()->first >= size_bytes) {
            taken.push_back(remove(ends_.find(by_size_.rbegin()->second)));
        }
        return taken;
    }

    /// The end of all that has ever been taken.
    [[nodiscard]] std::size_t end() const noexcept { return end_; }

private:
    ByteRange remove(std::map<std::size_t, std::size_t>::iterator entry) noexcept {
        const ByteRange range{entry->first, entry->second};
        by_size_.erase({range.end - range.begin, range.begin});
        ends_.erase(entry);
        return range;
    }

    std::map<std::size_t, std::size_t> ends_;                // By their beginnings.
    std::set<std::pair<std::size_t, std::size_t>> by_size_;  // Each a size and a beginning.
    std::size_t end_ = 0;
};

}  // namespace rwflow::detail
