// Who touched which bytes last.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <vector>

namespace stand_in {

struct Range {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
};

/// An access by the `tick`th piece of work of a stream.
struct Touch {
    std::size_t stream = 0;
    std::uint64_t tick = 0;
    bool write = false;
    const char* name = "";
};

class History {
public:
    /// An access to the range that conflicts with a new one, and is not `ordered` before it.
    template <class Ordered>
    std::optional<Touch> conflict(Range range, bool write, Ordered ordered) const {
        auto piece = pieces_.upper_bound(range.begin);
        if (piece != pieces_.begin() && std::prev(piece)->second.end > range.begin) {
            --piece;
        }
        for (; piece != pieces_.end() && piece->first < range.end; ++piece) {
            for (const Touch& touch : piece->second.touches) {
                if ((write || touch.write) && !ordered(touch)) {
                    return touch;
                }
            }
        }
        return std::nullopt;
    }

    void add(Range range, const Touch& touch) {
        if (touch.write) {
            forget(range);
            pieces_[range.begin] = {range.end, {touch}};
            return;
        }
        split(range.begin);
        split(range.end);
        for (std::uintptr_t at = range.begin; at < range.end;) {
            auto piece = pieces_.lower_bound(at);
            if (piece == pieces_.end() || piece->first > at) {
                const bool last = piece == pieces_.end() || piece->first > range.end;
                piece = pieces_.emplace(at, Piece{last ? range.end : piece->first, {}}).first;
            }
            std::erase_if(piece->second.touches,
                          [&](const Touch& old) { return !old.write && old.stream == touch.stream; });
            piece->second.touches.push_back(touch);
            at = piece->second.end;
        }
    }

    void forget(Range range) {
        split(range.begin);
        split(range.end);
        pieces_.erase(pieces_.lower_bound(range.begin), pieces_.lower_bound(range.end));
    }

private:
    struct Piece {
        std::uintptr_t end = 0;
        /// The last write, and each stream's last read since.
        std::vector<Touch> touches;
    };

    void split(std::uintptr_t at) {
        const auto after = pieces_.lower_bound(at);
        if (after != pieces_.begin() && std::prev(after)->second.end > at) {
            Piece& before = std::prev(after)->second;
            pieces_.emplace(at, before);
            before.end = at;
        }
    }

    std::map<std::uintptr_t, Piece> pieces_;
};

}  // namespace stand_in
