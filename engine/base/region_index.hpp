// Finds the regions that overlap a given one. They may overlap each other.
//
// It is a search tree in which each node knows the bounds of all below it, as in an R-tree, balanced as a treap
// (Seidel and Aragon). The first and last byte are poor bounds for a box: those of a matrix's columns all overlap. So a
// region also has a *phase* for each stride: where its bytes lie, modulo that stride. Regions with the same strides
// form a *family* with a tree of its own, sorted by height, then roughly by place, then by phase. That keeps the tiles,
// the rows or the columns of a grid in subtrees with tight bounds.
//
// Ranges have no strides. Their family takes on those of a box whose searches keep passing ranges in vain.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/base/region.hpp"

namespace rwflow::detail {

/// It owns no entry, and is not thread-safe.
class RegionIndex {
    using Strides = std::array<std::size_t, Region::max_axes>;  // The largest first, then zeros.
    struct Bounds {
        ByteRange bytes;
        std::array<ByteRange, Region::max_axes> phases;  // An end may pass the stride, and then wraps around.
    };

public:
    /// A base for what is listed. It must stay at one address meanwhile.
    class Entry {
    public:
        explicit Entry(const Region& bytes) noexcept : region{bytes} {}  // NOLINT(*-member-init): `insert` does it.
        Entry(const Entry&) = delete;
        Entry& operator=(const Entry&) = delete;

        [[nodiscard]] bool flagged() const noexcept { return flagged_; }

        const Region region;

    private:
        friend class RegionIndex;
        Entry* parent_;
        std::array<Entry*, 2> children_;
        std::uint32_t priority_;
        bool flagged_ = false;
        bool flagged_below_;  // This includes the entry itself, as do the bounds.
        Bounds below_;
        Bounds own_;
    };
    enum class Which : std::uint8_t { all, flagged };

    [[nodiscard]] std::size_t size() const noexcept { return size_; }

    /// If it throws, the entry is not listed.
    void insert(Entry& entry, bool flagged = false);
    void erase(Entry& entry) noexcept;
    /// A search can be limited to flagged entries, and then skips whole subtrees of others.
    static void set_flag(Entry& entry, bool flagged) noexcept;

    /// Calls `visit(Entry&)` for each entry that overlaps the region, until it returns false. Returns whether it has
    /// come to the end. `visit` must not change the index.
    template <class Visit>
    bool find(const Region& region, Which which, Visit visit) {
        return search(region, which, &call<Visit>, &visit);
    }
    /// The same, for the entries of just that region, newest first.
    template <class Visit>
    bool find_equal(const Region& region, Visit visit) const {
        return search_equal(region, &call<Visit>, &visit);
    }
    /// The newest entry of just that region, or null.
    [[nodiscard]] Entry* find_equal(const Region& region) const {
        Entry* found = nullptr;
        find_equal(region, [&](Entry& entry) { return (found = &entry) == nullptr; });
        return found;
    }
    /// Appends the entries that `find` would visit.
    template <class Derived>
    void collect(const Region& region, Which which, std::vector<Derived*>& found) {
        find(region, which, [&](Entry& entry) {
            found.push_back(static_cast<Derived*>(&entry));
            return true;
        });
    }

    /// A region that overlaps every other.
    static constexpr Region everything{0, SIZE_MAX / 2, SIZE_MAX / 2};

    /// How many nodes all searches have looked at.
    [[nodiscard]] std::uint64_t steps() const noexcept { return steps_; }

private:
    using Visitor = bool (*)(void* visit, Entry& entry);
    struct Family {
        Strides strides{};  // Those of its regions.
        Strides phased{};   // Those for which it keeps phases.
        Entry* root = nullptr;
        std::size_t size = 0;
        std::size_t misses = 0;
    };
    class Search;

    template <class Visit>
    static bool call(void* visit, Entry& entry) {
        return (*static_cast<Visit*>(visit))(entry);
    }
    static Strides strides_of(const Region& region) noexcept;
    static Bounds bounds_of(const Region& region, const Strides& strides) noexcept;
    static std::strong_ordering compare(const Region& region, const Bounds& bounds, const Entry& entry,
                                        const Strides& strides) noexcept;
    static bool refresh(Entry& entry, const Strides& strides) noexcept;
    static void rotate_up(Family& family, Entry& entry) noexcept;
    static void link(Family& family, Entry& entry) noexcept;
    static void link_again(Family& family, Entry* subtree) noexcept;
    static bool visit_equal(Entry* subtree, const Region& region, const Bounds& bounds, const Strides& strides,
                            Visitor visitor, void* visit);
    [[nodiscard]] std::size_t family_of(const Region& region) const noexcept;
    bool search(const Region& region, Which which, Visitor visitor, void* visit);
    bool search_equal(const Region& region, Visitor visitor, void* visit) const;

    std::vector<Family> families_;
    std::size_t size_ = 0;
    std::uint64_t steps_ = 0;
    std::uint64_t random_ = 0;
};

}  // namespace rwflow::detail
