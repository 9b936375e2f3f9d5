// From the accesses of a push to the uses of its record.
#include <algorithm>
#include <bit>

#include "engine/base/scope_exit.hpp"
#include "engine/graph/graph.hpp"
#include "engine/graph/internals.hpp"
#include "engine/graph/shards.hpp"

namespace rwflow::detail {

// Makes this shard the variable's home, while all are locked.
[[gnu::noinline]] void Graph::adopt(Variable& variable) {
    if (variable.home.load(std::memory_order_relaxed) == index) {
        return;
    }
    Track& track = variable.track;
    Graph& former = shards.home_of(variable);
    if (&former != this) {
        Shards::note_move(variable);
    }
    if (&former != this && track.sharer_block != nullptr) {
        const std::size_t size_bytes = track.sharer_room * sizeof(Ref);
        Ref* const moved = static_cast<Ref*>(arena.allocate(size_bytes));
        std::ranges::copy(track.sharers(), moved);
        former.arena.release(std::exchange(track.sharer_block, moved), size_bytes);
    }
    const auto foreign = [&](Ref each) { return !shards.owns(*this, each.seq); };
    const auto holds_back = [&](Ref each) { return foreign(each) && each.pending(); };
    const std::span sharers = track.sharers();
    // A long list is searched only when it has doubled, which keeps the cost per push constant.
    const bool worth_a_search = sharers.size() <= 64 || std::has_single_bit(sharers.size());
    bool mixed = variable.shape == Variable::Shape::aliased || holds_back(track.writer) || !worth_a_search ||
                 std::ranges::any_of(sharers, holds_back);
    if (variable.rare != nullptr) {
        variable.rare->parts.home = index;
        mixed |= !variable.rare->parts.has_only_parts_of(index);
    }
    if (!mixed) {
        track.writer = foreign(track.writer) ? Ref{} : track.writer;
        track.sharer_count -= static_cast<std::uint32_t>(std::ranges::remove_if(sharers, foreign).size());
    }
    variable.home.store(index | (mixed ? Variable::mixed : 0), std::memory_order_release);  // See `Shards::home_of`.
}

[[gnu::noinline]] void Graph::set_any_uses(Operation& operation, std::span<const Access> accesses) {
    for (const Access& access : spanning ? accesses : std::span<const Access>{}) {
        adopt(*Internals::variable(access));
    }
    pushing_ = ++mark_;
    arguments_.clear();
    merged_.clear();
    arguments_.reserve(accesses.size());
    merged_.reserve(accesses.size());
    ScopeExit undo{[&] {
        std::ranges::for_each(merged_,
                              [](Use use) { use.part() != nullptr ? PartIndex::let_go(*use.part()) : void(); });
    }};
    std::uint16_t flags = 0;
    for (const Access& access : accesses) {
        const Use use = arguments_.emplace_back(use_for(access));
        const auto merge = [&](auto& named) {
            if (std::exchange(named.mark, pushing_) != pushing_) {
                named.mark_index = static_cast<std::uint32_t>(merged_.size());
                merged_.push_back(use);
                return true;
            }
            if (Use& first = merged_[named.mark_index]; first.mode() != use.mode()) {  // Rule 3.
                first.set_mode(AccessMode::write);
            }
            return false;
        };
        if (Part* part = use.part()) {
            part->records += merge(*part) ? 1 : 0;
        } else {
            merge(use.whole());
        }
        flags |= use.variable().shape != Variable::Shape::whole ? has_parts : 0;
        flags |= use.mode() == AccessMode::commute || use.track().commuting ? meets_commutes : 0;
    }
    for (Use& use : (flags & has_parts) != 0 ? std::span{merged_} : std::span<Use>{}) {
        if (use.mode() == AccessMode::commute && overlaps_another_use(use)) {
            use.set_mode(AccessMode::write);
        }
    }
    const auto of_buffer = [](Use use) { return use.has(AccessTag::of_buffer); };
    const bool repeated = merged_.size() != arguments_.size() && std::ranges::any_of(arguments_, of_buffer);
    if (repeated || merged_.size() > Operation::inline_uses) {
        const std::size_t count = repeated ? 2 * arguments_.size() : merged_.size();
        operation.many_uses = {static_cast<Use*>(arena.allocate(count * sizeof(Use))), count};
        std::ranges::copy(merged_, operation.many_uses.begin());
        if (repeated) {
            std::ranges::copy(arguments_, operation.many_uses.last(arguments_.size()).begin());
        }
        flags |= spilled_uses | (repeated ? repeats : 0);
    } else {
        std::ranges::copy(merged_, operation.few_uses.data());
    }
    undo.dismiss();
    operation.flags |= flags;
    operation.use_count = static_cast<std::uint32_t>(merged_.size());
}

Use Graph::use_for(const Access& access) {
    using Shape = Variable::Shape;
    Variable& variable = *Internals::variable(access);
    const Region* region = Internals::part(access);
    const unsigned tags = Internals::tags(access);
    if (variable.shape == Shape::aliased) {
        const Region& bytes = region != nullptr ? *region : variable.address->region;
        return {&shards.addresses.parts.part_for(&variable, bytes, index, arena), access.mode(), tags | Use::of_alias};
    }
    if (region == nullptr) {
        if (variable.shape == Shape::parted && variable.rare->parts.regions.size() == 0) {
            variable.shape = Shape::whole;
        }
        return {&variable, access.mode(), tags};
    }
    PartIndex& parts = variable.make_rare().parts;
    parts.home = index;
    variable.shape = Shape::parted;
    return {&parts.part_for(&variable, *region, index, arena), access.mode(), tags};
}

bool Graph::overlaps_another_use(Use use) {
    const Variable& variable = use.variable();
    PartIndex* parts = parts_of(variable);
    if (parts == nullptr) {
        return false;
    }
    const auto is_not_named = [&](RegionIndex::Entry& entry) {
        return &entry == use.part() || static_cast<Part&>(entry).mark != pushing_;
    };
    return (use.part() != nullptr && variable.mark == pushing_) ||
           !parts->regions.find(use.bytes(), RegionIndex::Which::all, is_not_named);
}

}  // namespace rwflow::detail
