#include "engine/base/region_index.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/base/fold.hpp"

namespace rwflow::detail {
namespace {

// Sorting a family anew costs about as much as this many misses for each of its entries.
constexpr std::size_t misses_per_entry = 8;

ByteRange hull_of(ByteRange a, ByteRange b) noexcept { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

bool meet(ByteRange a, ByteRange b) noexcept { return a.begin < b.end && b.begin < a.end; }

bool meet_modulo(ByteRange a, ByteRange b, std::size_t stride) noexcept {
    return meet(a, b) || a.begin + stride < b.end || b.begin + stride < a.end;
}

}  // namespace

/// One search of one family.
class RegionIndex::Search {
public:
    bool descend(Entry* entry) {
        for (; entry != nullptr; entry = entry->children_[1]) {
            ++steps;
            if ((which == Which::flagged && !entry->flagged_below_) || !may_overlap(entry->below_)) {
                return true;
            }
            if (!descend(entry->children_[0])) {
                return false;
            }
            if ((which == Which::all || entry->flagged_) && may_overlap(entry->own_)) {
                if (!entry->region.overlaps(region)) {
                    ++misses;
                } else if (!visitor(visit, *entry)) {
                    return false;
                }
            }
        }
        return true;
    }
    [[nodiscard]] bool may_overlap(const Bounds& other) const noexcept {
        bool may = meet(bounds.bytes, other.bytes);
        for (std::size_t axis = 0; may && axis < strides.size() && strides[axis] != 0; ++axis) {
            may = meet_modulo(bounds.phases[axis], other.phases[axis], strides[axis]);
        }
        return may;
    }

    const Region& region;
    const Strides& strides;
    const Bounds bounds;
    Which which;
    Visitor visitor;
    void* visit;
    std::uint64_t& steps;
    std::size_t& misses;
};

RegionIndex::Strides RegionIndex::strides_of(const Region& region) noexcept {
    Strides strides{};
    for (std::size_t axis = 0; axis < region.rank; ++axis) {
        strides[axis] = region.axes[region.rank - 1 - axis].stride_bytes;
    }
    return strides;
}

RegionIndex::Bounds RegionIndex::bounds_of(const Region& region, const Strides& strides) noexcept {
    Bounds bounds{{region.begin, region.end}, {}};
    for (std::size_t index = 0; index < strides.size() && strides[index] != 0; ++index) {
        const std::size_t stride = strides[index];
        std::size_t width = region.run_bytes;
        for (const Region::Axis axis : region.used_axes()) {
            width += axis.stride_bytes % stride * (axis.count - 1);
        }
        const std::size_t phase = region.begin % stride;
        bounds.phases[index] = width < stride ? ByteRange{phase, phase + width} : ByteRange{0, stride};
    }
    return bounds;
}

// In each dimension but the last, intervals of like length that start within that length of each other count as equal.
std::strong_ordering RegionIndex::compare(const Region& region, const Bounds& bounds, const Entry& entry,
                                          const Strides& strides) noexcept {
    ByteRange ours = bounds.bytes;
    ByteRange theirs = entry.own_.bytes;
    for (std::size_t axis = 0; axis < strides.size() && strides[axis] != 0; ++axis) {
        const auto band_of = [&](ByteRange interval) {
            const int scale = std::bit_width(std::max(interval.end - interval.begin, strides[axis]) - 1);
            return std::pair{scale, interval.begin >> scale};
        };
        if (const auto order = band_of(ours) <=> band_of(theirs); std::is_neq(order)) {
            return order;
        }
        ours = bounds.phases[axis];
        theirs = entry.own_.phases[axis];
    }
    return ours.begin != theirs.begin ? ours.begin <=> theirs.begin : region <=> entry.region;
}

// Returns whether anything has changed.
bool RegionIndex::refresh(Entry& entry, const Strides& strides) noexcept {
    const Entry& left = *(entry.children_[0] != nullptr ? entry.children_[0] : &entry);
    const Entry& right = *(entry.children_[1] != nullptr ? entry.children_[1] : &entry);
    const Bounds& of_left = &left != &entry ? left.below_ : entry.own_;
    const Bounds& of_right = &right != &entry ? right.below_ : entry.own_;
    const bool flagged =
        entry.flagged_ || (&left != &entry && left.flagged_below_) || (&right != &entry && right.flagged_below_);
    bool changed = std::exchange(entry.flagged_below_, flagged) != flagged;
    const auto set = [&](ByteRange& below, ByteRange own, ByteRange a, ByteRange b) {
        const ByteRange hull = hull_of(own, hull_of(a, b));
        changed |= hull.begin != below.begin || hull.end != below.end;
        below = hull;
    };
    set(entry.below_.bytes, entry.own_.bytes, of_left.bytes, of_right.bytes);
    for (std::size_t axis = 0; axis < strides.size() && strides[axis] != 0; ++axis) {
        set(entry.below_.phases[axis], entry.own_.phases[axis], of_left.phases[axis], of_right.phases[axis]);
    }
    return changed;
}

void RegionIndex::rotate_up(Family& family, Entry& entry) noexcept {
    Entry& parent = *entry.parent_;
    const std::size_t side = parent.children_[1] == &entry ? 1 : 0;
    Entry* const inner = std::exchange(entry.children_[1 - side], &parent);
    parent.children_[side] = inner;
    if (inner != nullptr) {
        inner->parent_ = &parent;
    }
    Entry* const above = entry.parent_ = std::exchange(parent.parent_, &entry);
    (above == nullptr ? family.root : above->children_[above->children_[1] == &parent ? 1 : 0]) = &entry;
    refresh(parent, family.phased);
    refresh(entry, family.phased);
}

void RegionIndex::link(Family& family, Entry& entry) noexcept {
    entry.below_ = entry.own_ = bounds_of(entry.region, family.phased);
    entry.flagged_below_ = entry.flagged_;
    entry.children_ = {};
    entry.parent_ = nullptr;
    Entry** place = &family.root;
    while (*place != nullptr) {
        entry.parent_ = *place;
        place = &(*place)->children_[std::is_lt(compare(entry.region, entry.own_, **place, family.phased)) ? 0 : 1];
    }
    *place = &entry;
    while (entry.parent_ != nullptr && entry.priority_ > entry.parent_->priority_) {
        rotate_up(family, entry);
    }
    for (Entry* above = entry.parent_; above != nullptr && refresh(*above, family.phased);) {
        above = above->parent_;
    }
}

void RegionIndex::link_again(Family& family, Entry* subtree) noexcept {
    if (subtree != nullptr) {
        const auto [left, right] = subtree->children_;
        link(family, *subtree);
        link_again(family, left);
        link_again(family, right);
    }
}

std::size_t RegionIndex::family_of(const Region& region) const noexcept {
    return std::ranges::find(families_, strides_of(region), &Family::strides) - families_.begin();
}

void RegionIndex::insert(Entry& entry, bool flagged) {
    const std::size_t index = family_of(entry.region);
    if (index == families_.size()) {
        families_.push_back({strides_of(entry.region), strides_of(entry.region)});
    }
    entry.flagged_ = flagged;
    entry.priority_ = static_cast<std::uint32_t>(random_ = fold(random_, 1));
    link(families_[index], entry);
    ++families_[index].size;
    ++size_;
}

void RegionIndex::erase(Entry& entry) noexcept {
    Family& family = families_[family_of(entry.region)];
    auto& [left, right] = entry.children_;
    while (left != nullptr && right != nullptr) {
        rotate_up(family, left->priority_ > right->priority_ ? *left : *right);
    }
    Entry* const child = left != nullptr ? left : right;
    Entry* above = entry.parent_;
    (above == nullptr ? family.root : above->children_[above->children_[1] == &entry ? 1 : 0]) = child;
    if (child != nullptr) {
        child->parent_ = above;
    }
    while (above != nullptr && refresh(*above, family.phased)) {
        above = above->parent_;
    }
    --size_;
    if (--family.size == 0) {
        family = families_.back();
        families_.pop_back();
    }
}

void RegionIndex::set_flag(Entry& entry, bool flagged) noexcept {
    if (std::exchange(entry.flagged_, flagged) != flagged) {
        for (Entry* above = &entry; above != nullptr && refresh(*above, {});) {
            above = above->parent_;
        }
    }
}

bool RegionIndex::search(const Region& region, Which which, Visitor visitor, void* visit) {
    for (Family& family : families_) {
        if (!meet(family.root->below_.bytes, {region.begin, region.end})) {
            continue;
        }
        if (family.strides[0] == 0 && !region.is_range() && family.misses > misses_per_entry * family.size) {
            family.misses = 0;
            family.phased = strides_of(region);
            link_again(family, std::exchange(family.root, nullptr));
        }
        Search one{region, family.phased, bounds_of(region, family.phased), which, visitor, visit,
                   steps_, family.misses};
        if (!one.descend(family.root)) {
            return false;
        }
    }
    return true;
}

// The newest of equal entries is the rightmost, and comes first.
bool RegionIndex::visit_equal(Entry* subtree, const Region& region, const Bounds& bounds, const Strides& strides,
                              Visitor visitor, void* visit) {
    while (subtree != nullptr) {
        const auto order = compare(region, bounds, *subtree, strides);
        if (std::is_eq(order) && (!visit_equal(subtree->children_[1], region, bounds, strides, visitor, visit) ||
                                  !visitor(visit, *subtree))) {
            return false;
        }
        subtree = subtree->children_[std::is_gt(order) ? 1 : 0];
    }
    return true;
}

bool RegionIndex::search_equal(const Region& region, Visitor visitor, void* visit) const {
    const std::size_t index = family_of(region);
    if (index == families_.size()) {
        return true;
    }
    const Family& family = families_[index];
    return visit_equal(family.root, region, bounds_of(region, family.phased), family.phased, visitor, visit);
}

}  // namespace rwflow::detail
