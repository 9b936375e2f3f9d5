// The records that describe the pool's memory. They are kept apart from it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "storage/pool/page_set.hpp"
#include "storage/pool/size_classes.hpp"

namespace rwflow::detail {

struct Range;
struct Zone;

/// One allocation from the resource. Its ranges cover it without gaps.
struct Segment {
    Zone* zone = nullptr;
    std::uintptr_t start = 0;
    std::size_t size_bytes = 0;
    std::size_t alignment_bytes = 0;
    /// How far from its start blocks have reached. All of it, unless it is paged.
    std::size_t reach_bytes = 0;
    /// The pages that may take memory, if it is paged.
    PageSet resident;
    Range* first = nullptr;
    /// Part of it had to do without huge pages.
    bool has_split_pages = false;
    /// The parent process may still use it, so nothing new is put there and none of it is discarded.
    bool inherited = false;
};

/// Free space, one large block, or a slab of small ones.
struct Range {
    std::uintptr_t start = 0;
    std::size_t size_bytes = 0;
    /// Its children in the one `RangeTree` that holds it.
    Range* left = nullptr;
    Range* right = nullptr;
    /// Its neighbours in the segment.
    Range* before = nullptr;
    Range* after = nullptr;
    Segment* segment = nullptr;
    bool free = true;

    std::uint16_t size_class = no_class;
    std::uint16_t free_blocks = 0;
    std::size_t requested_bytes = 0;  // Of a large block.
    /// A slab's place in the list of those that have room.
    Range* previous_slab = nullptr;
    Range* next_slab = nullptr;
    std::array<std::uint64_t, max_slab_blocks / 64> taken{};

    [[nodiscard]] std::uintptr_t end() const noexcept { return start + size_bytes; }
};

struct BySize {
    using Key = std::pair<std::size_t, std::uintptr_t>;
    static Key key(const Range& range) noexcept { return {range.size_bytes, range.start}; }
};

struct ByAddress {
    using Key = std::uintptr_t;
    static Key key(const Range& range) noexcept { return range.start; }
};

/// An ordered set that never allocates: a treap whose priorities are hashes of the records' addresses.
/// A range's key must not change while it is in the set.
template <class Order>
class RangeTree {
public:
    using Key = typename Order::Key;

    void insert(Range& range) noexcept {
        const Key key = Order::key(range);
        Range** link = &root_;
        while (*link != nullptr && priority(*link) > priority(&range)) {
            link = key < Order::key(**link) ? &(*link)->left : &(*link)->right;
        }
        Range** less = &range.left;
        Range** more = &range.right;
        for (Range* rest = std::exchange(*link, &range); rest != nullptr;) {
            if (Order::key(*rest) < key) {
                *less = rest;
                less = &rest->right;
                rest = rest->right;
            } else {
                *more = rest;
                more = &rest->left;
                rest = rest->left;
            }
        }
        *less = *more = nullptr;
    }

    void erase(const Range& range) noexcept {
        const Key key = Order::key(range);
        Range** link = &root_;
        while (*link != &range) {
            link = key < Order::key(**link) ? &(*link)->left : &(*link)->right;
        }
        Range* less = range.left;
        Range* more = range.right;
        while (less != nullptr && more != nullptr) {
            if (priority(less) > priority(more)) {
                *link = less;
                link = &less->right;
                less = less->right;
            } else {
                *link = more;
                link = &more->left;
                more = more->left;
            }
        }
        *link = less != nullptr ? less : more;
    }

    /// The nearest range with a larger key, or null.
    [[nodiscard]] Range* above(const Key& key) const noexcept {
        Range* found = nullptr;
        for (Range* each = root_; each != nullptr;) {
            each = key < Order::key(*each) ? (found = each)->left : each->right;
        }
        return found;
    }

    /// The nearest range with a smaller key, or null.
    [[nodiscard]] Range* below(const Key& key) const noexcept {
        Range* found = nullptr;
        for (Range* each = root_; each != nullptr;) {
            each = Order::key(*each) < key ? (found = each)->right : each->left;
        }
        return found;
    }

private:
    static std::uint64_t priority(const Range* range) noexcept {
        const std::uint64_t mixed = reinterpret_cast<std::uintptr_t>(range) * 0x9e3779b97f4a7c15U;
        return (mixed ^ (mixed >> 32)) * 0x9e3779b97f4a7c15U;
    }

    Range* root_ = nullptr;
};

/// The segments of one NUMA node that serve either large blocks or the others, so that the two never mix.
struct Zone {
    unsigned node = 0;
    bool large = false;
    RangeTree<BySize> free;
};

inline void* to_pointer(std::uintptr_t address) noexcept { return reinterpret_cast<void*>(address); }
inline std::uintptr_t to_address(const void* pointer) noexcept { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace rwflow::detail
