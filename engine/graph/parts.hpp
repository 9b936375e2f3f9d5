// The pending accesses to parts of a variable's bytes.
//
// Note [Parts]
// Most variables are only ever used whole, and have one `Track`. A region that a pending operation names gets a track
// of its own, a *part*, in the variable's index. Parts may overlap. An access follows the variable's track and every
// part that it overlaps, and is entered in one track only: that of its own region. So nothing is ever cut, and a view
// that no operation names leaves no trace.
//
// A part leaves the index when the last record that names it is recycled, when a search finds that its operations have
// all ended, or when a writer covers it and so stands for it. It is freed once it is neither listed nor named.
//
// A part belongs to the shard of the records that name it: a push from another shard makes its own. A variable with
// parts of another shard is `mixed` (Note [Shards]), so every lock is held while those are looked at. So is a variable
// with a part whose run of commutes was ended by a step of another shard.
#pragma once

#include <array>

#include "engine/base/cpu.hpp"
#include "engine/base/region_index.hpp"
#include "engine/base/tuning.hpp"
#include "engine/graph/track.hpp"

namespace rwflow::detail {

class Arena;
class PartIndex;

/// The start of a part, so that a worker finds the variable and the bounds of the region in one line.
struct PartHead {
    Variable* variable;
};

/// Flagged in the index while a reader may have to follow it.
struct alignas(cache_line_bytes) Part : PartHead, RegionIndex::Entry {
    Part(Variable* of, const Region& bytes) noexcept : PartHead{of}, Entry{bytes} {}

    Units commute_turn;

    // Guarded by the lock of its shard.
    Track track;
    PartIndex* index = nullptr;  // Null once it is not listed.
    Arena* arena = nullptr;
    std::uint64_t mark = 0;  // As `Variable::mark`.
    std::uint32_t mark_index = 0;
    std::uint32_t records = 0;
    std::uint8_t shard = 0;
    bool names_foreign_step = false;  // Its track may name a record of another shard.
};

/// The parts of one variable, or of the address space. Guarded by the graph's lock.
class PartIndex {
public:
    /// The part of that shard, which is made if need be. With no variable, it is always a new one.
    Part& part_for(Variable* variable, const Region& region, std::uint8_t shard, Arena& arena);
    /// Takes over a part from the index that has it.
    void take_over(Part& part) noexcept;
    void unlist(Part& part) noexcept;
    /// A step of `shard` has become the part's writer.
    void note_step(Part& part, std::uint8_t shard) noexcept;
    /// A record that names the part is recycled.
    static void let_go(Part& part) noexcept;

    [[nodiscard]] bool has_only_parts_of(std::uint8_t shard) const noexcept {
        return in_shard_[shard] == regions.size() && with_foreign_steps_ == 0;
    }
    /// Counts a use, and says when there have been enough to pay for a look at every part. Each use may add a part, so
    /// the count must outgrow only half of them.
    [[nodiscard]] bool is_time_to_tidy() noexcept {
        uses_ = uses_ > regions.size() / 2 + tuning::sweep_period ? 0 : uses_ + 1;
        return uses_ == 0;
    }

    RegionIndex regions;
    std::uint8_t home = 0;      // The one shard that may unlist a part without holding the others.
    bool had_commutes = false;  // Since it was last empty.

private:
    void list(Part& part, bool flagged);
    void remove(Part& part) noexcept;

    std::array<std::uint32_t, tuning::max_shards> in_shard_{};
    std::uint32_t with_foreign_steps_ = 0;
    std::size_t uses_ = 0;
};

}  // namespace rwflow::detail
