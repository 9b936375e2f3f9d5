// Who waits for whom. The graph derives edges from accesses; it neither runs nor schedules anything.
#pragma once

#include <span>
#include <vector>

#include "engine/base/spin_lock.hpp"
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

    /// Fills in the record's uses, merging those of one variable (rule 3).
    void set_uses(Operation& operation, std::span<const Access> accesses);

    /// Orders it after the earlier operations that conflict with it. `origin` is 0 for a push from outside.
    /// Returns whether it is ready, and so the caller's to hand on.
    [[nodiscard]] bool insert(Operation& operation, std::uint64_t origin);

    /// The same for an operation on a GPU. With `early`, it is ready once its predecessors there are issued.
    [[nodiscard]] bool insert_for_gpu(Operation& operation, std::uint64_t origin, bool early);

    /// Pushes a step. Its accesses are reads and writes.
    Operation& add_step(Kind kind, std::span<const Access> accesses, std::uint64_t ticket = 0);

    /// Pushes a `wait` step that follows what the access would, or returns null if that has all ended.
    /// It holds off later writers, so that it finds the poison of its place in push order, but no readers.
    Operation* add_wait(Variable& variable, AccessMode mode, std::uint64_t ticket);
    /// Pushes a `wait` step that follows the pending operations in `scope`, or returns null if there are none.
    /// This and the marking need every shard.
    Operation* add_wait(Scope scope, std::uint64_t ticket);

    /// Marks the pending operations that `step` depends on, for `is_marked`, until the graph is next used.
    /// Returns whether one of them has claims. Appends them to `found`, which must have room, newest first.
    bool mark_ancestors(Operation& step, std::vector<Operation*>* found = nullptr) noexcept;
    [[nodiscard]] bool is_marked(const Operation& operation) const noexcept { return operation.mark == mark_; }

    /// Ends the graph's hold on a variable, and returns whether an operation on it may be pending.
    /// If so, a `release` step now owns it.
    bool drop(Variable& variable);

    /// The steps that were ready when they were pushed, linked by `next`, for the caller to perform once it
    /// has let go of the lock.
    Operation* take_ready_steps() noexcept { return std::exchange(ready_steps_, nullptr); }

private:
    void adopt(Variable& variable);
    void add_successor_chunk(Operation& operation);
    /// Every record below this place that a variable may name has ended.
    [[nodiscard]] std::uint64_t floor() const noexcept { return spanning ? 1 : records.floor(); }
    Operation& take_step(Kind kind, Variable* variable, AccessMode mode);
    void switch_phase(Variable& variable);
    void add_unused_step(Variable& variable);
    void begin() noexcept;
    void follow(Ref predecessor);
    void follow(Use use, bool exclusive);
    void find_early_predecessors();
    void make_room_for_sharer(Variable& variable);
    template <bool OnGpu = false>
    bool link(Operation& operation, std::uint64_t origin) noexcept;
    bool link_early(Operation& step, std::uint64_t origin) noexcept;
    void link_step(Operation& step) noexcept;

    std::vector<Operation*> predecessors_;  // Of the record that is being inserted.
    std::vector<Operation*> early_;         // What stands for them, where being issued is enough.
    std::uint64_t mark_;                    // No two shards use the same.
    std::size_t ended_visits_ = 0;          // By waits for a scope, since the last sweep.
    Operation* ready_steps_ = nullptr;
};

}  // namespace rwflow::detail
