#include "engine/graph/parts.hpp"

#include <new>
#include <utility>

#include "engine/base/scope_exit.hpp"
#include "engine/graph/arena.hpp"

namespace rwflow::detail {
namespace {

void free_part(Part& part) noexcept {
    Arena& arena = *part.arena;
    if (part.track.sharer_block != nullptr) {
        arena.release(part.track.sharer_block, part.track.sharer_room * sizeof(Ref));
    }
    arena.release(&part, sizeof(Part));
}

}  // namespace

// Many wraps of one array can each have a part of the same region. The newest are the likeliest, and a part that is
// missed only costs another.
Part& PartIndex::part_for(Variable* variable, const Region& region, std::uint8_t shard, Arena& arena) {
    Part* found = nullptr;
    if (variable != nullptr) {
        regions.find_equal(region, [&, left = tuning::equal_regions_tried](RegionIndex::Entry& entry) mutable {
            Part& part = static_cast<Part&>(entry);
            found = part.variable == variable && part.shard == shard ? &part : nullptr;
            return found == nullptr && --left != 0;
        });
    }
    if (found != nullptr) {
        return *found;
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
    regions.insert(part, flagged);
    part.index = this;
    ++in_shard_[part.shard];
}

void PartIndex::remove(Part& part) noexcept {
    regions.erase(part);
    part.index = nullptr;
    --in_shard_[part.shard];
    with_foreign_steps_ -= std::exchange(part.names_foreign_step, false) ? 1 : 0;
    had_commutes = had_commutes && regions.size() != 0;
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
    } else if (part.index->home == part.shard) {
        part.index->unlist(part);
    }
}

}  // namespace rwflow::detail
