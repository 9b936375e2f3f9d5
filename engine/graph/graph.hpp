// Who waits for whom. The graph derives edges from accesses; it neither runs nor schedules anything.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/base/spin_lock.hpp"
#include "engine/graph/addresses.hpp"
#include "engine/graph/internals.hpp"
#include "engine/graph/records.hpp"
#include "engine/graph/variable_store.hpp"

namespace rwflow::detail {

class Shards;

/// One shard of the graph, and mostly the only one: see Note [Shards]. "The graph's lock" means those of all shards,
/// or that of the one shard which is home to the variables in question.
///
/// Every member needs it. Holding it through a push is what makes the push atomic (rule 2). A worker takes it only
/// when a body pushes or waits. If a member throws, the record is not in the graph.
class alignas(2 * cache_line_bytes) Graph {
public:
    Graph(Shards& all, std::uint8_t own_index, std::size_t expected_backlog);

    Shards& shards;
    const std::uint8_t index;
    VariableStore variables;  // Needs no lock of the graph's.
    alignas(2 * cache_line_bytes) SpinLock lock;
    bool spanning = false;  // There are several shards, and all are locked.
    Arena arena;
    Records records;

    /// Fills in the record's uses, merging those of one region (rule 3).
    void set_uses(Operation& operation, std::span<const Access> accesses);

    /// Orders it after the earlier operations that conflict with it. `origin` is 0 for a push from outside.
    /// Returns whether it is ready, and so the caller's to hand on.
    [[nodiscard]] bool insert(Operation& operation, std::uint64_t origin);

    /// The same for an operation on a GPU. With `early`, it is ready once its predecessors there are issued.
    [[nodiscard]] bool insert_for_gpu(Operation& operation, std::uint64_t origin, bool early);

    /// Pushes a step. Its accesses are reads and writes.
    Operation& add_step(Kind kind, std::span<const Access> accesses, std::string_view name = {});

    /// Pushes a `wait` step that follows what the accesses would, or returns null if that has all ended.
    /// The step holds off later writers, so that it finds the poison of its place in push order, but no readers.
    Operation* add_wait(std::span<const Access> accesses, std::uint64_t waiter_address);
    /// Pushes a `wait` step that follows the pending operations in `coverage`, or returns null if there are none.
    /// `active` is empty at first, and keeps where those were, for the next round of the same wait.
    /// This call and the marking need every shard.
    Operation* add_wait(Coverage coverage, Groups& groups, std::vector<Branch>& active, std::uint64_t waiter_address);

    /// For a wait that has gone without a step so far: pushes one that follows `awaited` alone, and wakes nobody.
    /// The result is empty if that record has ended.
    Ref add_late_wait(const Access& access, Ref awaited);

    /// The pending record that a wait for the access would follow, if it is plain to see that there is just one.
    [[nodiscard]] Operation* only_awaited(const Access& access) const noexcept {
        const Variable& variable = *Internals::variable(access);
        const Track& track = variable.track;
        const bool is_plain = variable.shape == Variable::Shape::whole && Internals::part(access) == nullptr &&
                              track.sharer_count == 0 && !track.commuting;
        return is_plain && is_pending(track.writer) ? track.writer.operation : nullptr;
    }
    /// The predecessors of the step that `add_wait` has just pushed.
    [[nodiscard]] std::span<Operation* const> followed() const noexcept { return predecessors_; }

    /// The pending records that a wait for the accesses would follow.
    [[nodiscard]] std::vector<Ref> find_awaited(std::span<const Access> accesses) const;
    /// No such record has a later place than this.
    [[nodiscard]] std::uint64_t last_awaited(std::span<const Access> accesses) const noexcept;

    /// Marks the pending operations that `step` depends on, for `is_marked`, until the graph is next used.
    /// Appends them to `found`, which must have room, newest first.
    void mark_ancestors(Operation& step, std::vector<Operation*>* found = nullptr) noexcept;
    /// A value for `Operation::mark` that no record has.
    [[nodiscard]] std::uint64_t new_mark() noexcept { return ++mark_; }
    [[nodiscard]] bool is_marked(const Operation& operation) const noexcept { return operation.mark == mark_; }

    /// Ends the graph's hold on a variable. Returns null if no operation on it is pending. Otherwise it returns a
    /// `release` step, whose `release` the caller sets. It must go straight to `finish_drop`, and then owns the
    /// variable.
    [[nodiscard]] Operation* begin_drop(Variable& variable);
    void finish_drop(Operation& step, std::uint64_t origin) noexcept;
    /// Makes a variable on memory of the user's meet those that overlap it. It needs every shard.
    void alias(Variable& variable);

    [[nodiscard]] bool has_ready_steps() const noexcept { return ready_steps_ != nullptr; }
    /// The steps that were ready when they were pushed, linked by `next`, for the caller to perform once it
    /// has let go of the lock.
    Operation* take_ready_steps() noexcept { return std::exchange(ready_steps_, nullptr); }

private:
    /// Every record below this place that a variable may name has ended.
    [[nodiscard]] std::uint64_t floor() const noexcept { return spanning ? 1 : records.floor(); }
    [[nodiscard]] bool is_pending(Ref record) const noexcept { return record.seq >= floor() && record.pending(); }

    // graph_uses.cpp
    void adopt(Variable& variable);
    void set_any_uses(Operation& operation, std::span<const Access> accesses);
    Use use_for(const Access& access);
    bool overlaps_another_use(Use use);

    // graph.cpp. Without `Parts`, every use is of a whole variable that has none.
    bool insert_with_care(Operation& operation, std::uint64_t origin);
    void order_commutes(Operation& operation, bool commutes_share);
    void begin_commutes(Use use);
    void end_commutes(Use use);
    template <bool Parts>
    void find_predecessors(Operation& operation, bool commutes_share);
    template <bool Parts>
    void follow_use(const Operation& operation, Use use, bool exclusive);
    void begin() noexcept;
    void follow(Ref predecessor);
    void find_early_predecessors();
    void add_successor_chunk(Operation& operation);
    void forget_ended_sharers(Track& track) const noexcept;
    void make_room_for_sharer(Track& track, Arena& from) const;
    template <bool Parts>
    bool link(Operation& operation, std::uint64_t origin, bool commutes_share, std::uint32_t held = 0) noexcept;
    bool link_edges(Operation& operation, std::uint64_t origin, std::uint32_t held) noexcept;
    bool link_early(Operation& step, std::uint64_t origin) noexcept;
    std::uint32_t enter(Operation& operation, std::uint64_t origin, std::uint32_t held) noexcept;
    bool attach(Operation& operation, std::uint32_t count) noexcept;

    // graph_parts.cpp
    [[nodiscard]] PartIndex* parts_of(const Variable& variable) const noexcept;
    void end_commutes_around(Use use);
    void follow_around(Use use, bool stands_for_earlier);
    bool has_ended(Track& track) const noexcept;
    void tidy(PartIndex& parts);
    static void enter_part(Use use, Ref self) noexcept;
    void unlist_covered() noexcept;
    template <class Visit>
    void for_each_awaited(std::span<const Access> accesses, Visit&& visit) const;

    // graph_steps.cpp
    Operation& take_step(Kind kind, std::optional<Use> use = {});
    void note_ready(Operation& step, bool ready) noexcept;
    void follow_all(Coverage coverage);
    void follow_group(Coverage coverage, Groups& groups, std::vector<Branch>& active);
    void follow_all_users(Variable& variable);
    Ref add_unused_step(Variable& variable);

    std::vector<Operation*> predecessors_;  // Of the record that is being inserted.
    std::vector<Operation*> early_;         // What stands for them, where being issued is enough.
    std::uint64_t mark_;                    // No two shards use the same.
    std::uint64_t pushing_ = 0;             // Marks the parts that a search must leave listed.
    std::vector<Part*> found_;              // By the latest search.
    std::vector<Part*> covered_;            // By the writes of the record that is being inserted.
    std::vector<Use> arguments_;
    std::vector<Use> merged_;
    Operation* ready_steps_ = nullptr;
};

// The usual push names a few different variables, each of them whole, and has nothing to do with commutes.
inline void Graph::set_uses(Operation& operation, std::span<const Access> accesses) {
    if (spanning || accesses.size() > Operation::inline_uses) [[unlikely]] {
        set_any_uses(operation, accesses);
        return;
    }
    const std::uint64_t mark = ++mark_;
    Use* next = operation.few_uses.data();
    for (const Access& access : accesses) {
        Variable* variable = Internals::variable(access);
        if (std::exchange(variable->mark, mark) == mark || Internals::part(access) != nullptr ||
            variable->shape != Variable::Shape::whole || access.mode() == AccessMode::commute ||
            variable->track.commuting) [[unlikely]] {
            set_any_uses(operation, accesses);
            return;
        }
        *next++ = {variable, access.mode(), Internals::tags(access)};
    }
    pushing_ = mark;
    operation.use_count = static_cast<std::uint32_t>(accesses.size());
}

}  // namespace rwflow::detail
