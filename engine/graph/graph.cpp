#include "engine/graph/graph.hpp"

#include <algorithm>
#include <bit>

#include "engine/base/scope_exit.hpp"
#include "engine/graph/internals.hpp"
#include "engine/graph/shards.hpp"

namespace rwflow::detail {

Graph::Graph(Shards& all, std::uint8_t own_index, std::size_t expected_backlog)
    : shards{all}, index{own_index}, records{arena, expected_backlog}, mark_{std::uint64_t{own_index} << 58} {
    predecessors_.reserve(2 * expected_backlog);
}

// Makes this shard the variable's home, while all are locked.
[[gnu::noinline]] void Graph::adopt(Variable& variable) {
    if (variable.home.load(std::memory_order_relaxed) == index) {
        return;
    }
    Graph& former = shards.home_of(variable);
    if (&former != this) {
        Shards::note_move(variable);
    }
    if (&former != this && variable.sharers != nullptr) {
        const std::size_t size_bytes = variable.sharer_room * sizeof(Ref);
        Ref* const moved = static_cast<Ref*>(arena.allocate(size_bytes));
        std::copy_n(variable.sharers, variable.sharer_count, moved);
        former.arena.release(std::exchange(variable.sharers, moved), size_bytes);
    }
    const auto foreign = [&](Ref each) { return !shards.owns(*this, each.seq); };
    const auto holds_back = [&](Ref each) { return foreign(each) && each.pending(); };
    const std::span sharers{variable.sharers, variable.sharer_count};
    // A long list is searched only when it has doubled, which keeps the cost per push constant.
    const bool worth_a_search = sharers.size() <= 64 || std::has_single_bit(sharers.size());
    const bool mixed = holds_back(variable.writer) || !worth_a_search || std::ranges::any_of(sharers, holds_back);
    if (!mixed) {
        variable.writer = foreign(variable.writer) ? Ref{} : variable.writer;
        const auto end = std::remove_if(sharers.begin(), sharers.end(), foreign);
        variable.sharer_count = static_cast<std::uint32_t>(end - sharers.begin());
    }
    variable.home.store(index | (mixed ? Variable::mixed : 0), std::memory_order_release);  // See `Shards::home_of`.
}

// From the arena that will get it back.
[[gnu::noinline]] void Graph::add_successor_chunk(Operation& operation) {
    shards.owner(operation).records.add_successor_chunk(operation);
}

void Graph::set_uses(Operation& operation, std::span<const Access> accesses) {
    if (spanning) [[unlikely]] {
        for (const Access& access : accesses) {
            adopt(*Internals::variable(access));
        }
    }
    const bool many = accesses.size() > Operation::inline_uses;
    const std::size_t size_bytes = accesses.size() * sizeof(Use);
    Use* uses = many ? static_cast<Use*>(arena.allocate(size_bytes)) : operation.few_uses.data();
    const std::uint64_t mark = ++mark_;
    std::uint32_t count = 0;
    for (const Access& access : accesses) {
        Variable* variable = Internals::variable(access);
        if (variable->mark != mark) [[likely]] {
            variable->mark = mark;
            variable->mark_index = count;
            uses[count++] = {variable, access.mode()};
        } else if (Use& first = uses[variable->mark_index]; first.mode() != access.mode()) {
            first = {variable, AccessMode::write};
        }
    }
    if (count > Operation::inline_uses) {
        operation.many_uses = {uses, accesses.size()};
    } else if (many) {
        std::copy_n(uses, count, operation.few_uses.begin());
        arena.release(uses, size_bytes);
    }
    operation.use_count = count;
}

// Inserting has two halves. The first finds the predecessors and takes all the memory, and may throw. The
// second, `link`, changes the graph and cannot fail. No record is taken between them, so none is recycled.
[[gnu::flatten]] bool Graph::insert(Operation& operation, std::uint64_t origin) {
    for (const Use use : operation.uses()) {
        const bool commutes = use.mode() == AccessMode::commute;
        if (commutes) [[unlikely]] {
            records.extras(operation);
            operation.flags |= claims;
        }
        if (commutes != use.variable().commuting) [[unlikely]] {
            switch_phase(use.variable());
        }
    }
    begin();
    for (const Use use : operation.uses()) {
        follow(use, use.exclusive());
        const bool shares = !use.exclusive() || operation.kind == Kind::wait;
        if (shares && use.variable().sharer_count == use.variable().sharer_room) [[unlikely]] {
            make_room_for_sharer(use.variable());
        }
    }
    return link(operation, origin);
}

// Note [Issuing early]
// An operation on a GPU has two records. Its own follows its predecessors as on the CPU, and so ends after them:
// waits, versions and poison need know nothing of streams. Its `issue` step follows their `issue` steps where
// they have one. When that step is ready the body runs, and when the body has succeeded the step is closed.
// The operation holds one dependency on itself until its work on the device is complete.
//
// Its commutes keep push order. Taking turns would make the host wait between two of them.
bool Graph::insert_for_gpu(Operation& operation, std::uint64_t origin, bool early) {
    for (const Use use : operation.uses()) {
        Variable& variable = use.variable();
        if (variable.stream_order == nullptr) {
            variable.stream_order = std::make_unique<StreamOrder>();
        }
        if (variable.commuting && use.mode() != AccessMode::commute) {
            switch_phase(variable);
        }
        if (!use.writes() && variable.sharer_count == variable.sharer_room) {
            make_room_for_sharer(variable);
        }
    }
    Operation* step = early ? &records.take(Kind::issue) : nullptr;
    ScopeExit undo{[&] { step != nullptr ? records.give_back(*step) : void(); }};
    begin();
    for (const Use use : operation.uses()) {
        follow(use, use.writes());
    }
    if (step == nullptr) {
        return link<true>(operation, origin);
    }
    find_early_predecessors();
    undo.dismiss();

    step->flags = routed;
    step->subject = &operation;
    operation.extras->flight.stage = Flight::Stage::early;
    operation.extras->flight.open_step = step;
    link<true>(operation, origin);
    const bool ready = link_early(*step, operation.origin);
    operation.extras->issued = {step, step->seq};
    return ready;
}

// Also makes room for a second link from those that stand for themselves.
void Graph::find_early_predecessors() {
    early_.clear();
    ++mark_;
    for (Operation* predecessor : predecessors_) {
        const Ref issued = predecessor->has(has_extras) ? predecessor->extras->issued : Ref{};
        if (issued.seq != 0 && !issued.pending()) {
            continue;
        }
        Operation& followed = issued.seq != 0 ? *issued.operation : *predecessor;
        if (std::exchange(followed.mark, mark_) != mark_) {
            if (followed.linked + (issued.seq != 0 ? 1 : 2) > followed.link_room) {
                add_successor_chunk(followed);
            }
            early_.push_back(&followed);
        }
    }
}

bool Graph::link_early(Operation& step, std::uint64_t origin) noexcept {
    predecessors_.swap(early_);
    const bool ready = link(step, origin);
    predecessors_.swap(early_);
    return ready;
}

void Graph::begin() noexcept {
    predecessors_.clear();
    ++mark_;
}

void Graph::follow(Ref predecessor) {
    if (predecessor.seq < floor()) {
        return;
    }
    Operation& operation = *predecessor.operation;
    if (operation.seq != predecessor.seq || operation.mark == mark_) {
        return;
    }
    operation.mark = mark_;
    if (operation.ended()) {
        return;
    }
    if (operation.linked == operation.link_room) [[unlikely]] {
        add_successor_chunk(operation);
    }
    predecessors_.push_back(&operation);
}

void Graph::follow(Use use, bool exclusive) {
    const Variable& variable = use.variable();
    if (!exclusive || variable.sharer_count == 0) {
        follow(variable.writer);
        return;
    }
    for (const Ref sharer : std::span{variable.sharers, variable.sharer_count}) {  // Each follows the writer.
        follow(sharer);
    }
}

template <bool OnGpu>
bool Graph::link(Operation& operation, std::uint64_t origin) noexcept {
    const bool held = OnGpu ? operation.extras->flight.open_step != nullptr : operation.kind == Kind::hold;
    const auto count = static_cast<std::uint32_t>(predecessors_.size()) + (held ? 1 : 0);
    // Relaxed: whatever hands the record to another thread publishes these.
    operation.links.store(0, std::memory_order_relaxed);
    operation.unmet.store(count, std::memory_order_relaxed);
    records.enter(operation);
    operation.origin = origin != 0 ? origin : operation.seq;

    if (operation.groups() != nullptr && operation.extras->joined == 0) [[unlikely]] {
        auto& first_seq = operation.groups()->first().first_seq;
        for (auto first = first_seq.load(std::memory_order_relaxed);
             operation.seq < first &&
             !first_seq.compare_exchange_weak(first, operation.seq, std::memory_order_relaxed);) {
        }
        operation.extras->joined = operation.seq;
    }

    const Ref self{&operation, operation.seq};
    const bool counts_as_writer = operation.kind == Kind::body && !operation.has(observer);
    for (const Use use : operation.uses()) {
        Variable& variable = use.variable();
        const bool exclusive = OnGpu ? use.writes() : use.exclusive();
        if constexpr (OnGpu) {
            variable.commuting = use.mode() == AccessMode::commute;
        }
        if (exclusive) {
            variable.sharer_count = 0;
        }
        if (exclusive && operation.kind != Kind::wait) {
            variable.writer = self;
        } else {
            variable.sharers[variable.sharer_count++] = self;
        }
        variable.writers_pushed += counts_as_writer && use.writes() ? 1 : 0;
    }

    std::uint32_t ended = 0;
    for (Operation* predecessor : predecessors_) {
        ended += predecessor->add_successor(operation) ? 0 : 1;
    }
    return ended == count || (ended != 0 && operation.meet_dependencies(ended));
}

// A variable that is only ever read must not remember every reader. Doubling unless half of them are gone
// keeps the cost per push constant.
[[gnu::noinline]] void Graph::make_room_for_sharer(Variable& variable) {
    const auto gone = [&](Ref sharer) { return sharer.seq < floor() || !sharer.pending(); };
    Ref* const old = variable.sharers;
    variable.sharer_count = static_cast<std::uint32_t>(std::remove_if(old, old + variable.sharer_count, gone) - old);
    if (2 * variable.sharer_count < variable.sharer_room) {
        return;
    }
    const std::uint32_t room = std::max(2 * variable.sharer_room, std::uint32_t{4});
    variable.sharers = static_cast<Ref*>(arena.allocate(room * sizeof(Ref)));
    if (old != nullptr) {
        std::copy_n(old, variable.sharer_count, variable.sharers);
        arena.release(old, variable.sharer_room * sizeof(Ref));
    }
    variable.sharer_room = room;
}

// A run of commutes shares the variable as readers do. A step that counts as its writer stands before the
// run, and another after it. Neither changes a result, so they may stay if the push then fails.
[[gnu::noinline]] void Graph::switch_phase(Variable& variable) {
    if (variable.commuting || variable.sharer_count != 0) {
        Operation& step =
            take_step(variable.commuting ? Kind::end_commutes : Kind::open_commutes, &variable, AccessMode::write);
        // After a commute on a GPU it has nothing to do, unless there is poison, and then nobody is issued early.
        if (variable.sharer_count == 0 && predecessors_.size() == 1 && predecessors_[0]->gpu() != nullptr &&
            shards.owns(*this, predecessors_[0]->seq)) {
            ScopeExit undo{[&] { records.give_back(step); }};
            records.extras(step).issued = predecessors_[0]->extras->issued;
            undo.dismiss();
        }
        link_step(step);
    }
    variable.commuting = !variable.commuting;
}

// Also does the first half of inserting it.
Operation& Graph::take_step(Kind kind, Variable* variable, AccessMode mode) {
    Operation& step = records.take(kind);
    ScopeExit undo{[&] { records.give_back(step); }};
    begin();
    if (variable != nullptr) {
        step.few_uses[0] = {variable, mode};
        step.use_count = 1;
        follow(step.few_uses[0], step.few_uses[0].exclusive());
    }
    undo.dismiss();
    return step;
}

void Graph::link_step(Operation& step) noexcept {
    if (link(step, 0)) {
        step.next = std::exchange(ready_steps_, &step);
    }
}

Operation& Graph::add_step(Kind kind, std::span<const Access> accesses, std::uint64_t ticket) {
    Operation& step = records.take(kind);
    ScopeExit undo{[&] {
        step.ticket.store(0, std::memory_order_relaxed);
        records.give_back(step);
    }};
    step.ticket.store(ticket, std::memory_order_relaxed);
    set_uses(step, accesses);
    if (insert(step, 0)) {
        step.next = std::exchange(ready_steps_, &step);
    }
    undo.dismiss();
    return step;
}

Operation* Graph::add_wait(Variable& variable, AccessMode mode, std::uint64_t ticket) {
    if (spanning) [[unlikely]] {
        adopt(variable);
    }
    if (variable.commuting) {
        switch_phase(variable);
    }
    if (variable.sharer_count == variable.sharer_room) {
        make_room_for_sharer(variable);
    }
    Operation& step = take_step(Kind::wait, &variable, mode);
    if (predecessors_.empty()) {
        records.give_back(step);
        return nullptr;
    }
    step.ticket.store(ticket, std::memory_order_relaxed);
    link_step(step);
    return &step;
}

Operation* Graph::add_wait(Scope scope, std::uint64_t ticket) {
    // Or each call would visit those that have ended again. A group may be a small part of a long backlog.
    if (scope.group == nullptr || ended_visits_ > shards.live_count()) {
        shards.sweep();
        ended_visits_ = 0;
    }
    Operation& step = take_step(Kind::wait, nullptr, AccessMode::read);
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
    step.ticket.store(ticket, std::memory_order_relaxed);
    link_step(step);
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

// The step stands among the readers, so that `release` follows it.
void Graph::add_unused_step(Variable& variable) {
    if (variable.sharer_count + 2 > variable.sharer_room) {
        make_room_for_sharer(variable);
    }
    Operation& step = take_step(Kind::unused, &variable, AccessMode::write);
    ScopeExit undo{[&] { records.give_back(step); }};
    if (std::ranges::none_of(predecessors_, &Operation::gpu)) {
        return;
    }
    find_early_predecessors();
    undo.dismiss();
    if (variable.sharer_count == 0) {
        variable.sharers[variable.sharer_count++] = variable.writer;
    }
    step.few_uses[0] = {&variable, AccessMode::read};
    if (link_early(step, 0)) {
        step.next = std::exchange(ready_steps_, &step);
    }
}

bool Graph::drop(Variable& variable) {
    if (spanning) [[unlikely]] {
        adopt(variable);
    }
    if (variable.stream_order != nullptr && variable.on_unused != nullptr) {
        add_unused_step(variable);
    }
    Operation& step = take_step(Kind::release, &variable, AccessMode::write);
    if (variable.sharers != nullptr) {
        arena.release(variable.sharers, variable.sharer_room * sizeof(Ref));
    }
    if (predecessors_.empty()) {
        records.give_back(step);
        return false;
    }
    step.flags = variable.payload != nullptr ? frees : 0;
    link_step(step);
    return true;
}

}  // namespace rwflow::detail
