// The copies that are on their way to one device's block of a buffer.
#pragma once

#include <map>

#include "engine/extension.hpp"
#include "storage/regions/copies.hpp"

namespace rwflow::detail {

/// The ranges of the copies do not overlap. The storage's lock guards them.
class Arrivals {
public:
    [[nodiscard]] bool empty() const noexcept { return by_start_.empty(); }
    void clear() noexcept { by_start_.clear(); }
    void add(ByteRange range, Mark mark) { by_start_.emplace(range.begin, Entry{range.end, mark}); }

    struct Arriving {
        ByteRange range;
        Mark mark;
    };
    /// The first part of `range` that a copy covers.
    [[nodiscard]] std::optional<Arriving> first_in(ByteRange range) const noexcept {
        const auto entry = first_after(range.begin);
        if (range.begin == range.end || entry == by_start_.end() || entry->first >= range.end) {
            return std::nullopt;
        }
        return Arriving{overlap(*entry, range), entry->second.mark};
    }

    /// Calls `visit(ByteRange, Mark)` for each part of `range` that a copy covers, and forgets that part if
    /// it returns true.
    template <class Visit>
    void visit(ByteRange range, Visit&& visit) {
        for (auto entry = first_after(range.begin);
             range.begin != range.end && entry != by_start_.end() && entry->first < range.end;) {
            const auto [start, whole] = *entry;
            const ByteRange part = overlap(*entry, range);
            if (!visit(part, whole.mark)) {
                ++entry;
                continue;
            }
            entry = by_start_.erase(entry);
            for (const ByteRange rest : {ByteRange{start, part.begin}, ByteRange{part.end, whole.end}}) {
                if (rest.begin != rest.end) {
                    add(rest, whole.mark);
                }
            }
        }
    }

private:
    struct Entry {
        std::size_t end;
        Mark mark;
    };
    using Entries = std::map<std::size_t, Entry>;

    static ByteRange overlap(const Entries::value_type& entry, ByteRange range) noexcept {
        return {std::max(entry.first, range.begin), std::min(entry.second.end, range.end)};
    }
    // The first copy that ends after the offset.
    [[nodiscard]] Entries::const_iterator first_after(std::size_t offset) const noexcept {
        const auto later = by_start_.upper_bound(offset);
        return later != by_start_.begin() && std::prev(later)->second.end > offset ? std::prev(later) : later;
    }

    Entries by_start_;
};

}  // namespace rwflow::detail
