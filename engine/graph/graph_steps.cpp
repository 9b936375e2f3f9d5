// The records that have no body: waits, holds, healing, and the release of a variable.
#include <algorithm>

#include "engine/base/scope_exit.hpp"
#include "engine/graph/graph.hpp"
#include "engine/graph/shards.hpp"

namespace rwflow::detail {

// Also begins the search for its predecessors.
Operation& Graph::take_step(Kind kind, std::optional<Use> use) {
    Operation& step = records.take(kind);
    begin();
    if (use) {
        step.few_uses[0] = *use;
        step.use_count = 1;
        if (Part* part = use->part()) {
            ++part->records;
            step.flags = has_parts;
        }
    }
    return step;
}

void Graph::note_ready(Operation& step, bool ready) noexcept {
    if (ready) {
        step.next = std::exchange(ready_steps_, &step);
    }
}

Operation& Graph::add_step(Kind kind, std::span<const Access> accesses, std::string_view name) {
    Operation& step = records.take(kind);
    ScopeExit undo{[&] { records.give_back(step); }};
    records.set_text(step, name, nullptr);
    set_uses(step, accesses);
    note_ready(step, insert(step, 0));
    undo.dismiss();
    return step;
}

Operation* Graph::add_wait(Scope scope, std::uint64_t waiter_address) {
    // Or each call would visit those that have ended again. A group may be a small part of a long backlog.
    if (scope.group == nullptr || ended_visits_ > shards.live_count()) {
        shards.sweep();
        ended_visits_ = 0;
    }
    Operation& step = take_step(Kind::wait);
    ScopeExit undo{[&] { records.give_back(step); }};
    // If the scope is everything, each operation that has a successor ends before one that has none.
    const bool everything = scope.group == nullptr && scope.with_holds && scope.horizon >= shards.last_seq();
    const std::uint64_t first_seq = scope.group != nullptr ? scope.group->first_seq.load(std::memory_order_relaxed) : 0;
    shards.for_each_live_backwards([&](Operation& operation) {
        const std::uint64_t joined = operation.has(has_extras) ? operation.extras->joined : 0;
        const bool left_out = operation.kind == Kind::wait || operation.kind == Kind::issue ||
                              (operation.kind == Kind::hold && !scope.with_holds);
        if (everything ? operation.linked == 0
                       : !left_out && scope.covers(operation.origin, operation.groups(), joined)) {
            follow(Ref{&operation, operation.seq});
        }
        ended_visits_ += operation.ended() ? 1 : 0;
        return operation.seq > first_seq;
    });
    if (predecessors_.empty()) {
        return nullptr;
    }
    undo.dismiss();
    step.status.store(waiter_address, std::memory_order_relaxed);
    note_ready(step, link_edges(step, 0, 0));
    return &step;
}

// Edges point forwards, so one pass backwards finds them all. It stops once every unmet dependency is
// accounted for: soon, in the usual case of a body that waits for what it has just pushed.
bool Graph::mark_ancestors(Operation& step, std::vector<Operation*>* found) noexcept {
    step.mark = ++mark_;
    bool any_claims = false;
    // A predecessor that ends meanwhile leaves this too high, which only makes the pass longer. Acquire: one
    // that the count no longer includes is seen to have ended.
    std::uint64_t unexplained = step.unmet.load(std::memory_order_acquire);
    shards.for_each_live_backwards([&](Operation& operation) {
        std::uint64_t edges = 0;
        operation.for_each_successor(operation.successor_count(), [&](auto successors) {
            edges += std::ranges::count_if(successors, [&](const Operation* each) { return is_marked(*each); });
        });
        if (edges != 0) {
            operation.mark = mark_;
            if (found != nullptr) {
                found->push_back(&operation);
            }
            any_claims |= operation.has(claims);
            unexplained += operation.unmet.load(std::memory_order_acquire) - edges;
        }
        return unexplained != 0;
    });
    return any_claims;
}

// The track of an aliased variable lists all its operations as sharers.
void Graph::follow_all_users(Variable& variable) {
    for (const Ref each : variable.track.before(true)) {
        follow(each);
    }
    if (variable.shape == Variable::Shape::parted) {
        found_.clear();
        variable.rare->parts.regions.collect(RegionIndex::everything, RegionIndex::Which::all, found_);
        for (const Part* part : found_) {
            std::ranges::for_each(part->track.before(true), [&](Ref each) { follow(each); });
        }
    }
}

// Adds none unless an operation on a GPU is pending.
Ref Graph::add_unused_step(Variable& variable) {
    Operation& step = take_step(Kind::unused, Use{&variable, AccessMode::read});
    ScopeExit undo{[&] { records.give_back(step); }};
    follow_all_users(variable);
    if (std::ranges::none_of(predecessors_, &Operation::gpu)) {
        return {};
    }
    find_early_predecessors();
    undo.dismiss();
    note_ready(step, link_early(step, 0));
    return {&step, step.seq};
}

Operation* Graph::begin_drop(Variable& variable) {
    if (spanning) [[unlikely]] {
        adopt(variable);
    }
    if (variable.address != nullptr && (variable.shape != Variable::Shape::whole || !has_ended(variable.track)))
        [[unlikely]] {
        alias(variable);
    }
    const Ref unused = variable.rare != nullptr && variable.type != nullptr ? add_unused_step(variable) : Ref{};
    Operation& step = take_step(Kind::release, Use{&variable, AccessMode::write});
    ScopeExit undo{[&] { records.give_back(step); }};
    follow_all_users(variable);
    follow(unused);

    if (variable.shape == Variable::Shape::parted) [[unlikely]] {
        std::ranges::for_each(found_, [](Part* part) { part->index->unlist(*part); });
    }
    if (Track& track = variable.track; track.sharer_block != nullptr) {
        arena.release(track.sharer_block, track.sharer_room * sizeof(Ref));
    }
    variable.track = {};
    if (predecessors_.empty()) {
        return nullptr;
    }
    undo.dismiss();
    return &step;
}

void Graph::finish_drop(Operation& step) noexcept {
    step.flags = owns_variable | (step.release.type != nullptr ? frees : 0);
    note_ready(step, link_edges(step, 0, 0));
}

}  // namespace rwflow::detail
