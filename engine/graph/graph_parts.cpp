// What an access has to do with the tracks that are not its own. See Note [Parts].
#include <algorithm>

#include "engine/base/scope_exit.hpp"
#include "engine/graph/graph.hpp"
#include "engine/graph/internals.hpp"
#include "engine/graph/shards.hpp"

namespace rwflow::detail {

using Shape = Variable::Shape;

PartIndex* Graph::parts_of(const Variable& variable) const noexcept {
    return variable.shape == Shape::whole    ? nullptr
           : variable.shape == Shape::parted ? &variable.rare->parts
                                             : &shards.addresses.parts;
}

void Graph::end_commutes_around(Use use) {
    Variable& variable = use.variable();
    if (use.part() != nullptr && variable.track.commuting) {
        end_commutes({&variable, AccessMode::write});
    }
    PartIndex* parts = parts_of(variable);
    if (parts == nullptr || !parts->had_commutes) {
        return;
    }
    found_.clear();
    if (const auto neighbours = use.part() != nullptr ? parts->neighbours_of(*use.part()) : std::nullopt) {
        found_.assign(neighbours->begin(), neighbours->end());
    } else {
        parts->regions.collect(use.bytes(), RegionIndex::Which::flagged, found_);
    }
    std::erase_if(found_, [&](const Part* part) { return part == use.part() || !part->track.commuting; });
    // Taking a record for a step recycles others, which may be the last to name one of these.
    std::ranges::for_each(found_, [](Part* part) { ++part->records; });
    const ScopeExit unpin{[&] { std::ranges::for_each(found_, [](Part* part) { --part->records; }); }};
    for (Part* part : found_) {
        end_commutes({part, AccessMode::write});
    }
}

// The last writer of a region has followed all that overlapped it then. So only later records matter.
void Graph::follow_around(Use use, bool stands_for_earlier) {
    Variable& variable = use.variable();
    PartIndex* parts = parts_of(variable);
    if (parts == nullptr) {
        return;
    }
    const std::uint64_t implied = use.track().writer.seq;
    const auto follow_track = [&](Track& track) {
        const std::span<const Ref> before = track.before(use.writes());
        auto each = before.rbegin();
        for (; each != before.rend() && each->seq > implied; ++each) {
            follow(*each);
        }
        if (each - before.rbegin() > std::ssize(before) / 2 + 1) {  // Or the next writer might visit as many.
            forget_ended_sharers(track);
        }
    };
    if (use.part() != nullptr && variable.shape != Shape::aliased) {
        follow_track(variable.track);
    }
    if (parts->is_time_to_tidy()) {
        tidy(*parts);
    }
    if (const auto neighbours = use.part() != nullptr ? parts->neighbours_of(*use.part()) : std::nullopt) {
        std::ranges::for_each(*neighbours, [&](Part* part) { follow_track(part->track); });
        return;
    }
    const Region bytes = use.bytes();
    found_.clear();
    parts->regions.collect(bytes, use.writes() ? RegionIndex::Which::all : RegionIndex::Which::flagged, found_);
    // Idle parts must not slow down every writer that passes them.
    const bool is_crowd = use.writes() && found_.size() > tuning::most_neighbours;
    for (Part* part : found_) {
        RWFLOW_ASSERT(part != nullptr);
        if (part != use.part()) {
            follow_track(part->track);
        }
        if (part->mark == pushing_) {
            continue;
        }
        if ((is_crowd || !parts->keeps(*part, index)) && has_ended(part->track)) {
            parts->unlist(*part);
        } else if (stands_for_earlier && bytes.covers(part->region)) {
            covered_.push_back(part);
            part->mark = pushing_;
        } else if (!is_pending(part->track.writer) && !part->track.commuting) {
            RegionIndex::set_flag(*part, false);
        }
    }
}

// It forgets the newest sharers that have ended, so a long list costs nothing while its last is pending.
bool Graph::has_ended(Track& track) const noexcept {
    while (track.sharer_count != 0 && !is_pending(track.sharers().back())) {
        --track.sharer_count;
    }
    return track.sharer_count == 0 && !is_pending(track.writer);
}

// For the parts that no recycled record takes along: those of other shards, those that `alias` has made, and idle
// tiles.
void Graph::tidy(PartIndex& parts) {
    found_.clear();
    parts.regions.collect(RegionIndex::everything, RegionIndex::Which::all, found_);
    for (Part* part : found_) {
        if (part->mark != pushing_ && !parts.keeps(*part, index) && has_ended(part->track)) {
            parts.unlist(*part);
        }
    }
}

void Graph::enter_part(Use use, Ref self) noexcept {
    Part* part = use.part();
    if (part != nullptr && part->track.writer.seq == self.seq) {
        RegionIndex::set_flag(*part, true);
    }
    Track& own = use.variable().track;
    if (use.has(Use::of_alias) && (own.sharer_count == 0 || own.sharers().back().seq != self.seq)) {
        own.sharer_block[own.sharer_count++] = self;
    }
}

void Graph::unlist_covered() noexcept {
    for (Part* part : covered_) {
        part->index->unlist(*part);
    }
    covered_.clear();
}

// See Note [Addresses]. Its track becomes a part that no record names, and its parts move.
void Graph::alias(Variable& variable) {
    if (variable.shape == Shape::aliased) {
        return;
    }
    if (spanning) {
        adopt(variable);
    }
    Track& track = variable.track;
    if (track.commuting) {
        end_commutes({&variable, AccessMode::write});
    }
    PartIndex& shared = shards.addresses.parts;
    const auto append = [&](Track& to, Ref each) {
        if (is_pending(each)) {
            to.is_full() ? make_room_for_sharer(to, arena) : void();
            to.sharer_block[to.sharer_count++] = each;
        }
    };
    if (!has_ended(track)) {
        pushing_ = ++mark_;
        shared.is_time_to_tidy() ? tidy(shared) : void();
        Part& whole = shared.part_for(nullptr, variable.address->region, index, arena);
        whole.track.writer = track.writer;
        std::ranges::for_each(track.sharers(), [&](Ref each) { append(whole.track, each); });
        RegionIndex::set_flag(whole, true);
    }
    append(track, track.writer);
    if (variable.shape == Shape::parted) {
        found_.clear();
        variable.rare->parts.regions.collect(RegionIndex::everything, RegionIndex::Which::all, found_);
        for (const Part* part : found_) {
            append(track, part->track.writer);
            std::ranges::for_each(part->track.sharers(), [&](Ref each) { append(track, each); });
        }
        std::ranges::for_each(
            found_, [&](Part* part) { has_ended(part->track) ? part->index->unlist(*part) : shared.take_over(*part); });
    }
    variable.shape = Shape::aliased;
    variable.home.fetch_or(Variable::mixed, std::memory_order_release);
}

// Calls `visit(std::span<const Ref>)` with what a wait would follow in each track. Some may have ended.
template <class Visit>
void Graph::for_each_awaited(std::span<const Access> accesses, Visit&& visit) const {
    for (const Access& access : accesses) {
        const Variable& variable = *Internals::variable(access);
        const bool writes = access.mode() != AccessMode::read;
        const auto add = [&](const Track& track) {
            visit(track.before(writes || track.commuting));
            return true;
        };
        if (variable.shape != Shape::aliased) {
            add(variable.track);
        }
        if (PartIndex* parts = parts_of(variable)) {
            const Region* part = Internals::part(access);
            parts->regions.find(
                part != nullptr ? *part : variable.extent(),
                writes ? RegionIndex::Which::all : RegionIndex::Which::flagged,
                [&](const RegionIndex::Entry& entry) { return add(static_cast<const Part&>(entry).track); });
        }
    }
}

std::vector<Ref> Graph::find_awaited(std::span<const Access> accesses) const {
    std::vector<Ref> awaited;
    for_each_awaited(accesses, [&](std::span<const Ref> records) {
        std::ranges::copy_if(records, std::back_inserter(awaited), &Ref::pending);
    });
    return awaited;
}

std::uint64_t Graph::last_awaited(std::span<const Access> accesses) const noexcept {
    std::uint64_t last = 0;
    for_each_awaited(accesses, [&](std::span<const Ref> records) { last = std::max(last, records.back().seq); });
    return last;
}

}  // namespace rwflow::detail
