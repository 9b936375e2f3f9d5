// The records that have no body: waits, holds, healing, and the release of a variable.
#include <algorithm>

#include "engine/base/scope_exit.hpp"
#include "engine/graph/graph.hpp"
#include "engine/graph/shards.hpp"

namespace rwflow::detail {
namespace {

// Adding 0 is a release: whoever meets the last dependency later sees what the caller has cancelled.
bool is_ready_by_now(Operation& record) noexcept { return record.unmet.fetch_add(0, std::memory_order_acq_rel) == 0; }

// For a record of a cancelled group, under the lock of the claims.
bool may_have_started(Operation& record) noexcept {
    const Extras& extras = *record.extras;
    if (record.has(claims) && extras.claim == Extras::Claim::wanted) {
        return false;
    }
    if (extras.issued.seq != 0) {
        return !extras.issued.pending() || is_ready_by_now(*extras.issued.operation);
    }
    return is_ready_by_now(record) || extras.started.load(std::memory_order_relaxed) != 0;
}

}  // namespace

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

void Graph::follow_all(Coverage coverage) {
    // If the coverage is everything, each operation that has a successor ends before one that has none.
    const bool everything = coverage.with_holds && coverage.horizon >= shards.last_seq();
    shards.for_each_live_backwards([&](Operation& operation) {
        const bool left_out = operation.kind == Kind::wait || operation.kind == Kind::issue ||
                              (operation.kind == Kind::hold && !coverage.with_holds);
        if (everything ? operation.linked == 0 : !left_out && operation.origin <= coverage.horizon) {
            follow(Ref{&operation, operation.seq});
        }
        return true;
    });
}

// A record that has ended leaves its groups, or the wait for each group around it would visit it again. The search
// starts where the last round found work, since the way there from the group grows with a recursion.
void Graph::follow_group(Coverage coverage, Groups& groups, std::vector<Branch>& active) {
    const std::vector<Branch> before = std::exchange(active, {});
    std::vector<std::shared_ptr<const GroupSet>> left;
    const auto visit = [&](const GroupSet& set, std::uint64_t horizon) {
        const std::size_t followed = predecessors_.size();
        for (Operation* next = set.newest_record(); next != nullptr;) {
            Operation& record = *std::exchange(next, next->extras->member.next);
            if (record.ended()) {
                left.push_back(std::move(record.extras->groups));
                set.remove_record(record);
            } else if (record.extras->joined <= horizon && (!coverage.only_started || may_have_started(record))) {
                follow(Ref{&record, record.seq});
            }
        }
        if (predecessors_.size() != followed) {
            active.push_back({predecessors_.back()->extras->groups, horizon});
        }
    };
    if (!before.empty()) {
        groups.for_each_set(before, visit);
    }
    if (predecessors_.empty()) {
        groups.for_each_set(coverage, visit);
    }
}

Operation* Graph::add_wait(Coverage coverage, Groups& groups, std::vector<Branch>& active,
                           std::uint64_t waiter_address) {
    if (coverage.group == nullptr) {
        shards.sweep();  // Or each call would visit those that have ended again.
    }
    Operation& step = take_step(Kind::wait);
    ScopeExit undo{[&] { records.give_back(step); }};
    coverage.group != nullptr ? follow_group(coverage, groups, active) : follow_all(coverage);
    if (predecessors_.empty()) {
        return nullptr;
    }
    undo.dismiss();
    step.waiter = {};
    step.status.store(waiter_address, std::memory_order_relaxed);
    note_ready(step, link_edges(step, 0, 0));
    return &step;
}

Ref Graph::add_late_wait(const Access& access, Ref awaited) {
    Operation& step = take_step(Kind::wait, Use{Internals::variable(access), access.mode()});
    ScopeExit undo{[&] { records.give_back(step); }};
    follow(awaited);
    if (predecessors_.empty()) {
        return {};
    }
    undo.dismiss();
    step.waiter = {};
    step.status.store(0, std::memory_order_relaxed);
    if (link_edges(step, 0, 0)) {
        step.use_count = 0;  // The waiter may drop the variable before the step is performed.
        note_ready(step, true);
    }
    return {&step, step.seq};
}

// Edges point forwards, so one pass backwards finds them all. It starts at the step's newest predecessor, if that is
// known, and stops once every unmet dependency is accounted for.
void Graph::mark_ancestors(Operation& step, std::vector<Operation*>* found) noexcept {
    step.mark = ++mark_;
    // A predecessor that ends meanwhile leaves this too high, which only makes the pass longer. Acquire: one
    // that the count no longer includes is seen to have ended.
    std::uint64_t unexplained = step.unmet.load(std::memory_order_acquire);
    const auto edges_from = [&](const Operation& operation) {
        std::uint64_t edges = 0;
        operation.for_each_successor(operation.successor_count(), [&](auto successors) {
            edges += std::ranges::count_if(successors, [&](const Operation* each) { return is_marked(*each); });
        });
        return edges;
    };
    std::uint64_t known = 0;
    std::uint64_t newest = 0;
    for (const Operation* each : predecessors_) {  // They are another record's if the step was adopted.
        known += edges_from(*each);
        newest = std::max(newest, each->seq);
    }
    const std::uint64_t limit = known >= unexplained ? newest + 1 : step.seq;
    const auto visit = [&](Operation& operation) {
        if (const std::uint64_t edges = edges_from(operation); edges != 0) {
            operation.mark = mark_;
            if (found != nullptr) {
                found->push_back(&operation);
            }
            unexplained += operation.unmet.load(std::memory_order_acquire) - edges;
        }
        return unexplained != 0;
    };
    shards.for_each_live_backwards(visit, limit);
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
    if (variable.rare == nullptr && variable.shape == Variable::Shape::whole &&
        variable.track.sharer_block == nullptr && !is_pending(variable.track.writer)) {
        return nullptr;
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

void Graph::finish_drop(Operation& step, std::uint64_t origin) noexcept {
    step.flags = owns_variable | (step.release.type != nullptr ? frees : 0);
    note_ready(step, link_edges(step, origin, 0));
}

}  // namespace rwflow::detail
