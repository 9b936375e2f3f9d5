#include "engine/graph/parts.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "engine/base/fold.hpp"
#include "engine/base/scope_exit.hpp"
#include "engine/graph/arena.hpp"
#include "engine/graph/variable.hpp"

namespace rwflow::detail {
namespace {

void free_neighbours(Part& part) noexcept {
    if (part.neighbours != nullptr) {
        part.arena->release(static_cast<void*>(part.neighbours), part.neighbour_room * sizeof(Part*));
    }
}

void free_part(Part& part) noexcept {
    free_neighbours(part);
    Arena& arena = *part.arena;
    if (part.track.sharer_block != nullptr) {
        arena.release(part.track.sharer_block, part.track.sharer_room * sizeof(Ref));
    }
    arena.release(&part, sizeof(Part));
}

}  // namespace

Part*& PartIndex::bucket_of(const Variable* variable, const Region& region) noexcept {
    const std::uint64_t bytes = fold(region.begin, region.end + (region.run_bytes << 32U));
    return buckets_[fold(bytes, reinterpret_cast<std::uintptr_t>(variable)) & (buckets_.size() - 1)];
}

void PartIndex::grow_buckets() {
    for (Part* next : std::exchange(buckets_, std::vector<Part*>(std::max<std::size_t>(2 * buckets_.size(), 16)))) {
        while (next != nullptr) {
            Part& part = *std::exchange(next, next->next_in_bucket);
            part.next_in_bucket = std::exchange(bucket_of(part.variable, part.region), &part);
        }
    }
}

Part& PartIndex::part_for(Variable* variable, const Region& region, std::uint8_t shard, Arena& arena) {
    for (Part* part = buckets_.empty() ? nullptr : bucket_of(variable, region); part != nullptr;
         part = part->next_in_bucket) {
        if (part->variable == variable && part->region == region && part->shard == shard) {
            part->knows = std::max(part->knows, Part::Knows::nothing);
            part->named_at = uses_;
            return *part;
        }
    }
    if (variable != nullptr) {
        idle_room_ =
            std::clamp(variable->extent_bytes / tuning::bytes_per_idle_part, idle_room_, tuning::most_idle_parts);
    }
    Part& made = *::new (arena.allocate(sizeof(Part))) Part{variable, region};
    made.arena = &arena;
    made.shard = shard;
    ScopeExit undo{[&] { free_part(made); }};
    list(made, false);
    undo.dismiss();
    return made;
}

void PartIndex::list(Part& part, bool flagged) {
    if (2 * regions.size() >= buckets_.size()) {
        grow_buckets();
    }
    forget_neighbours_in(part.region);
    regions.insert(part, flagged);
    if (part.variable != nullptr) {
        part.next_in_bucket = std::exchange(bucket_of(part.variable, part.region), &part);
    }
    part.named_at = uses_;
    boxes_ += part.region.is_range() ? 0 : 1;
    ++added_;
    part.index = this;
    ++in_shard_[part.shard];
}

void PartIndex::remove(Part& part) noexcept {
    forget_neighbours(part);
    regions.erase(part);
    if (part.remembered_by != 0) {
        forget_neighbours_in(part.region);
    }
    if (part.remembered_by != 0) {  // A search may find a region that does not overlap: see `Region::overlaps`.
        forget_neighbours_in(RegionIndex::everything);
    }
    if (part.variable != nullptr) {
        Part** link = &bucket_of(part.variable, part.region);
        while (*link != &part) {
            link = &(*link)->next_in_bucket;
        }
        *link = part.next_in_bucket;
    }
    boxes_ -= part.region.is_range() ? 0 : 1;
    part.index = nullptr;
    --in_shard_[part.shard];
    with_foreign_steps_ -= std::exchange(part.names_foreign_step, false) ? 1 : 0;
    had_commutes = had_commutes && regions.size() != 0;
}

void PartIndex::remember_neighbours(Part& part) {
    std::array<Part*, tuning::most_neighbours + 1> found;  // NOLINT(*-member-init): only the first `count` are read.
    std::size_t count = 0;
    const auto add = [&](RegionIndex::Entry& entry) {
        found[count] = static_cast<Part*>(&entry);
        count += &entry != &part ? 1 : 0;
        return count < found.size();
    };
    if (!regions.find(part.region, RegionIndex::Which::all, add)) {
        part.knows = Part::Knows::crowd;
        return;
    }
    if (count > part.neighbour_room) {
        void* const block = part.arena->allocate(count * sizeof(Part*));
        free_neighbours(part);
        part.neighbours = static_cast<Part**>(block);
        part.neighbour_room = static_cast<std::uint8_t>(count);
    }
    for (Part* neighbour : std::span{found}.first(count)) {
        part.neighbours[part.neighbour_count++] = neighbour;
        ++neighbour->remembered_by;
    }
    part.knows = Part::Knows::neighbours;
    ++remembering_;
}

void PartIndex::forget_neighbours(Part& part) noexcept {
    if (part.knows == Part::Knows::neighbours) {
        for (Part* neighbour : std::span{part.neighbours, std::exchange(part.neighbour_count, 0)}) {
            --neighbour->remembered_by;
        }
        part.knows = Part::Knows::nothing;
        --remembering_;
    }
}

void PartIndex::forget_neighbours_in(const Region& region) noexcept {
    if (remembering_ != 0) {
        regions.find(region, RegionIndex::Which::all, [&](RegionIndex::Entry& entry) {
            forget_neighbours(static_cast<Part&>(entry));
            return true;
        });
    }
}

void PartIndex::take_over(Part& part) noexcept {
    had_commutes |= part.track.commuting;
    part.index->remove(part);
    list(part, part.flagged());
}

void PartIndex::unlist(Part& part) noexcept {
    remove(part);
    if (part.records == 0) {
        free_part(part);
    }
}

void PartIndex::note_step(Part& part, std::uint8_t shard) noexcept {
    if (shard != part.shard && !std::exchange(part.names_foreign_step, true)) {
        ++with_foreign_steps_;
    }
}

void PartIndex::let_go(Part& part) noexcept {
    if (--part.records != 0) {
        return;
    }
    if (part.index == nullptr) {
        free_part(part);
    } else if (part.index->home == part.shard && !part.index->keeps(part, part.shard)) {
        part.index->unlist(part);
    }
}

}  // namespace rwflow::detail
