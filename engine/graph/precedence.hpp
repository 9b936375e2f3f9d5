// Rule 1, which says which accesses conflict, and the edges that it gives to a list of operations.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <rwflow/var.hpp>
#include <unordered_map>
#include <vector>

#include "engine/base/region_index.hpp"

namespace rwflow::detail {

/// Whether accesses of this mode to one region, next to each other in push order, form a run that has no order inside.
constexpr bool forms_runs(AccessMode mode) noexcept { return mode == AccessMode::read || mode == AccessMode::commute; }

/// Whether two accesses that share a byte keep their push order. Commutes take turns by region, so those on
/// different regions do.
constexpr bool conflict(AccessMode earlier, AccessMode later, bool same_region) noexcept {
    return earlier != later || !forms_runs(later) || (later == AccessMode::commute && !same_region);
}

/// Derives edges for those who see a program from outside: a capture, a trace or a report. Unlike the engine's graph,
/// it does not know which operations have ended, so it remembers each until a later writer stands for it.
template <class Id>
class Precedence {
public:
    /// Adds one access of the operation `self`, and calls `follow(std::span<const Id>)` with the earlier operations
    /// that it comes directly after. They may repeat, and include `self`. `data` tells apart what can share no byte.
    /// A null region is all of the data.
    template <class Follow>
    void add(Id self, std::uint64_t data, const Region* region, AccessMode mode, Follow&& follow) {
        Data& known = data_[data];
        Runs* own = region == nullptr ? &known.whole : nullptr;
        if (region != nullptr) {
            follow(known.whole.before(mode, false));
        }
        found_.clear();
        const bool reads = mode == AccessMode::read;
        known.index.collect(region != nullptr ? *region : RegionIndex::everything,
                            reads ? RegionIndex::Which::flagged : RegionIndex::Which::all, found_);
        for (Part* part : found_) {
            if (region == nullptr || part->region != *region) {
                follow(part->runs.before(mode, false));
                if (!forms_runs(mode) && (region == nullptr || region->covers(part->region))) {
                    known.index.erase(*part);
                    known.parts.erase(part->place);
                }
            }
        }
        if (own == nullptr) {
            own = &known.part_for(*region, !reads).runs;
        }
        follow(own->before(mode, true));
        own->add(self, mode);
    }

private:
    /// The latest writer, or run of readers or of commutes, of one region.
    struct Runs {
        [[nodiscard]] std::span<const Id> before(AccessMode later, bool same_region) const noexcept {
            return conflict(mode, later, same_region) ? current : previous;
        }
        void add(Id self, AccessMode later) {
            if (conflict(mode, later, true)) {
                previous.swap(current);
                current.clear();
                mode = later;
            }
            current.push_back(self);
        }

        AccessMode mode = AccessMode::write;
        std::vector<Id> current;
        std::vector<Id> previous;
    };
    /// Flagged once it has been written.
    struct Part : RegionIndex::Entry {
        using Entry::Entry;
        Runs runs;
        typename std::list<Part>::iterator place;
    };
    struct Data {
        Part& part_for(const Region& region, bool writes) {
            auto* found = static_cast<Part*>(index.find_equal(region));
            if (found == nullptr) {
                found = &parts.emplace_front(region);
                found->place = parts.begin();
                index.insert(*found);
            }
            RegionIndex::set_flag(*found, writes || found->flagged());
            return *found;
        }

        Runs whole;
        std::list<Part> parts;
        RegionIndex index;
    };

    std::unordered_map<std::uint64_t, Data> data_;
    std::vector<Part*> found_;
};

}  // namespace rwflow::detail
