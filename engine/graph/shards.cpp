#include "engine/graph/shards.hpp"

#include <mutex>
#include <new>

#include "engine/graph/internals.hpp"

namespace rwflow::detail {

/// What a thread remembers of its pushes.
struct Shards::Pusher {
    const Shards* engine = nullptr;  // With `born`: the one engine in which it has a shard.
    Clock::time_point born{};
    std::uint8_t shard = 0;
    int credit = 0;
    unsigned collisions = 0;
    unsigned patience = tuning::collisions_before_split;
    // Its last place, which orders its pushes though the clock should stand still.
    const Shards* last_engine = nullptr;
    Clock::time_point last_born{};
    std::uint64_t last_seq = 0;
};

namespace {

Variable::Visits handed_to(std::uint8_t shard, Variable::Visits before) noexcept {
    return {shard, static_cast<std::uint8_t>(std::min(before.handovers + 1, 10)), 0};
}

// Notes that a thread of this shard uses the variable, and returns whether no other has for a while. The more
// often it has changed hands, the longer that is. A hint, and so relaxed.
bool visit_alone(Variable& variable, std::uint8_t shard) noexcept {
    Variable::Visits visits = variable.visits.load(std::memory_order_relaxed);
    const int needed = visits.handovers <= 1 ? 0 : 8 << visits.handovers;
    if (visits.shard == shard && visits.streak >= needed) {
        return true;
    }
    if (visits.shard == shard) {
        ++visits.streak;
    } else {
        visits = handed_to(shard, visits);
    }
    variable.visits.store(visits, std::memory_order_relaxed);
    return visits.handovers <= 1;
}

}  // namespace

Shards::Shards(std::size_t expected_backlog, bool may_split)
    : first_{*this, 0, expected_backlog}, expected_backlog_{expected_backlog}, may_split_{may_split} {}

Shards::Pusher& Shards::pusher() noexcept {
    [[gnu::tls_model("initial-exec")]] static constinit thread_local Pusher own;
    return own;
}

std::uint8_t Shards::own_index() const noexcept {
    const Pusher& self = pusher();
    return self.engine == this && self.born == born_ ? self.shard : 0;
}

// Acquire: the shard was made before any variable was moved there.
Graph& Shards::home_of(const Variable& variable) const noexcept {
    return *all_[variable.home.load(std::memory_order_acquire) & ~Variable::mixed];
}

// Variables that threads share drift to the lowest of their shards, so they do not move back and forth.
Graph& Shards::choose(std::span<const Access> accesses) noexcept {
    const std::uint8_t own = own_index();
    Graph* lowest = nullptr;
    for (const Access& access : accesses) {
        if (Variable& variable = *Internals::variable(access); !visit_alone(variable, own)) {
            Graph& home = home_of(variable);
            lowest = lowest == nullptr || home.index < lowest->index ? &home : lowest;
        }
    }
    return lowest != nullptr ? *lowest : *all_[own];
}

void Shards::note_move(Variable& variable) noexcept {
    const Variable::Visits visits = variable.visits.load(std::memory_order_relaxed);
    variable.visits.store(handed_to(visits.shard, visits), std::memory_order_relaxed);
}

void Shards::note_collision() noexcept {
    Pusher& self = pusher();
    if (may_split_ && own_index() == 0 && ++self.collisions >= self.patience) {
        assign(1 + assigned_.fetch_add(1, std::memory_order_relaxed) % (tuning::max_shards - 1));
    }
}

void Shards::assign(std::size_t index) noexcept {
    if (!may_split_) {
        return;
    }
    const std::lock_guard guard{first_.lock};
    lock_rest(first_);
    try {
        for (std::size_t next = size(); next <= index; ++next) {
            added_[next] = std::make_unique<Graph>(*this, static_cast<std::uint8_t>(next), expected_backlog_);
            all_[next] = added_[next].get();
            all_[next]->lock.lock();
            if (next == 1) {
                split_seq_ = first_.records.last_seq();
                first_.records.interleave(0, split_seq_ + 1);
            }
            all_[next]->records.interleave(next, last_seq());
            size_.store(next + 1, std::memory_order_seq_cst);
        }
        Pusher& self = pusher();
        self.engine = this;
        self.born = born_;
        self.shard = static_cast<std::uint8_t>(index);
        self.credit = tuning::shard_credit;
    } catch (const std::bad_alloc&) {
        // It goes on sharing the first.
    }
    unlock_rest(first_);
}

Graph& Shards::target() noexcept {
    const auto shards = std::span{all_}.first(size());
    const auto found = std::ranges::find_if(shards, &Graph::spanning);
    return found != shards.end() ? **found : first_;
}

std::uint64_t Shards::seq_of_now() const noexcept {
    Pusher& self = pusher();
    if (self.last_engine != this || self.last_born != born_) {
        self.last_engine = this;
        self.last_born = born_;
        self.last_seq = 0;
    }
    const auto age_ns = static_cast<std::uint64_t>(std::chrono::nanoseconds{Clock::now() - born_}.count());
    return std::max(self.last_seq, split_seq_ + age_ns * tuning::max_shards);
}

bool Shards::enter_alone(Graph& shard, std::span<const Access> accesses, bool by_clock) noexcept {
    const bool at_home = std::ranges::all_of(accesses, [&](const Access& access) {
        return Internals::variable(access)->home.load(std::memory_order_relaxed) == shard.index;
    });
    Pusher& self = pusher();
    if (at_home) {
        self.credit = std::min(self.credit + 1, tuning::shard_credit);
        by_clock ? shard.records.skip_to(seq_of_now()) : void();
    } else if (own_index() != 0 && (self.credit -= tuning::spanning_push_cost) < 0) {
        self.shard = 0;
        self.patience = std::min(4 * self.patience, tuning::most_collisions_before_split);
    }
    return at_home;
}

void Shards::leave(Graph& shard) noexcept {
    if (Pusher& self = pusher(); self.last_engine == &shard.shards && self.last_born == shard.shards.born_) {
        self.last_seq = std::max(self.last_seq, shard.records.last_seq());
    }
}

void Shards::lock_rest(Graph& target) noexcept {
    pusher().collisions = 0;  // A thread that often needs every lock gains nothing from one more.
    if (!split()) {
        return;
    }
    const auto shards = std::span{all_}.first(size());
    for (Graph* shard : shards.subspan(1)) {
        shard->lock.lock();
    }
    const std::uint64_t seq = std::max(last_seq(), seq_of_now());
    for (Graph* shard : shards) {
        shard->records.skip_to(seq);
    }
    target.spanning = true;
}

void Shards::unlock_rest(Graph& target) noexcept {
    target.spanning = false;
    for (Graph* shard : std::span{all_}.first(size()).subspan(1)) {
        shard->lock.unlock();
    }
}

std::uint64_t Shards::last_seq() const noexcept {
    std::uint64_t last = 0;
    for (const Graph* shard : std::span{all_}.first(size())) {
        last = std::max(last, shard->records.last_seq());
    }
    return last;
}

std::size_t Shards::live_count() const noexcept {
    std::size_t count = 0;
    for (const Graph* shard : std::span{all_}.first(size())) {
        count += shard->records.live().size();
    }
    return count;
}

bool Shards::sweep() noexcept {
    bool any_left = false;
    for (Graph* shard : std::span{all_}.first(size())) {
        shard->records.sweep();
        any_left |= !shard->records.live().empty();
    }
    return any_left;
}

}  // namespace rwflow::detail
