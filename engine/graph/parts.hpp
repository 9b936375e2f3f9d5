// The pending accesses to parts of a variable's bytes.
//
// Note [Parts]
// Most variables are only ever used whole, and have one `Track`. A region that a pending operation names gets a track
// of its own, a *part*, in the variable's index. Parts may overlap. An access follows the variable's track and every
// part that it overlaps, and is entered in one track only: that of its own region. So nothing is ever cut, and a view
// that no operation names leaves no trace.
//
// A part leaves the index when the last record that names it is recycled, when a search finds that its operations have
// all ended (but see Note [Tiles]), or when a writer covers it and so stands for it. It is freed once it is
// neither listed nor named.
//
// A part belongs to the shard of the records that name it: a push from another shard makes its own. A variable with
// parts of another shard is `mixed` (Note [Shards]), so every lock is held while those are looked at. So is a variable
// with a part whose run of commutes was ended by a step of another shard.
//
// Note [Tiles]
// A solver names the same thousands of boxes in every sweep, and must not search the index for each. So an index that
// has boxes is *tiled*, and then:
// 1. Its parts stay listed when they are idle, while there is room for them and they keep being named.
// 2. A part that is named again remembers its *neighbours*, the listed parts that overlap it. It forgets them when one
//    leaves the index, or a new one comes.
// A push then finds its part by a hash, and looks at the neighbours' tracks and at nothing else.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <vector>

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
    Part* next_in_bucket = nullptr;
    Part** neighbours = nullptr;  // Has room for `neighbour_room`.
    std::uint64_t mark = 0;       // As `Variable::mark`.
    std::uint32_t mark_index = 0;
    std::uint32_t records = 0;
    std::uint32_t named_at = 0;       // By the index's count of uses.
    std::uint32_t remembered_by = 0;  // How many parts have it among their neighbours.
    std::uint8_t neighbour_count = 0;
    std::uint8_t neighbour_room = 0;
    enum class Knows : std::uint8_t { too_new, nothing, neighbours, crowd } knows = Knows::too_new;
    std::uint8_t shard = 0;
    bool names_foreign_step = false;  // Its track may name a record of another shard.

    /// For the storage: all its bytes have been written on the host. Release and acquire show the host's block.
    std::atomic<bool> is_written{false};
};
static_assert(sizeof(Part) <= 512, "the arena would give it twice as much");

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

    /// The other listed parts that overlap this one, if it is worth remembering them. Valid until the index changes.
    [[nodiscard]] std::optional<std::span<Part* const>> neighbours_of(Part& part) {
        if (part.knows == Part::Knows::nothing && is_tiled()) {
            remember_neighbours(part);
        }
        if (part.knows != Part::Knows::neighbours) {
            return std::nullopt;
        }
        return std::span{part.neighbours, part.neighbour_count};
    }
    /// Whether the part stays listed once it is idle, for pushes of `shard`.
    [[nodiscard]] bool keeps(const Part& part, std::uint8_t shard) const noexcept {
        return is_tiled() && regions.size() <= idle_room_ && part.shard == shard && !part.names_foreign_step &&
               uses_ - part.named_at <= idle_rounds * (regions.size() + tuning::sweep_period);
    }

    [[nodiscard]] bool has_only_parts_of(std::uint8_t shard) const noexcept {
        return in_shard_[shard] == regions.size() && with_foreign_steps_ == 0;
    }
    /// Counts a use, and says when there have been enough to pay for a look at every part: when half of the parts are
    /// new, or each could have been named `idle_rounds` times.
    [[nodiscard]] bool is_time_to_tidy() noexcept {
        ++uses_;
        if (added_ <= regions.size() / 2 + tuning::sweep_period &&
            uses_ - tidied_at_ <=
                (is_tiled() ? idle_rounds * regions.size() : regions.size() / 2) + tuning::sweep_period) {
            return false;
        }
        added_ = 0;
        tidied_at_ = uses_;
        return true;
    }

    RegionIndex regions;
    std::uint8_t home = 0;      // The one shard that may unlist a part without holding the others.
    bool had_commutes = false;  // Since it was last empty.

private:
    static constexpr std::size_t idle_rounds = 16;

    [[nodiscard]] bool is_tiled() const noexcept { return boxes_ != 0; }
    [[nodiscard]] Part*& bucket_of(const Variable* variable, const Region& region) noexcept;
    void grow_buckets();
    void list(Part& part, bool flagged);
    void remove(Part& part) noexcept;
    void remember_neighbours(Part& part);
    void forget_neighbours(Part& part) noexcept;
    void forget_neighbours_in(const Region& region) noexcept;

    std::array<std::uint32_t, tuning::max_shards> in_shard_{};
    std::uint32_t with_foreign_steps_ = 0;
    std::uint32_t uses_ = 0;  // Wraps around.
    std::uint32_t tidied_at_ = 0;
    std::size_t added_ = 0;  // Since then.
    std::size_t boxes_ = 0;
    std::size_t remembering_ = 0;  // The parts that know their neighbours.
    std::size_t idle_room_ = tuning::least_idle_parts;
    std::vector<Part*> buckets_;  // The listed parts that have a variable, by a hash. Its size is a power of two.
};

}  // namespace rwflow::detail
