// The error model (rules 6 to 9): causes, the poison that carries them, and which nobody has seen.
#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <rwflow/errors.hpp>
#include <string>

#include "engine/graph/variable.hpp"

namespace rwflow::detail {

/// One failure of one operation. Constant, but for `folded`.
struct Cause {
    std::exception_ptr exception;
    std::uint64_t seq = 0;
    std::uint32_t part = 0;  // Orders the operations of one launch, which share `seq`.
    std::uint64_t origin = 0;
    std::shared_ptr<const GroupSet> groups;
    std::uint64_t joined = 0;
    std::string name;
    std::string file;
    int line = 0;
    int device = 0;
    std::size_t folded = 0;  // Later causes that are only counted. Guarded by the lock of `Failures`.

    [[nodiscard]] std::pair<std::uint64_t, std::uint32_t> place() const noexcept { return {seq, part}; }
};

/// A base for the error with which a binding skips bodies as it closes. That counts as later than every real
/// failure, so that it hides none.
struct RanksLast {};

/// The last hop of a path from a cause to a variable. A long path keeps its start and its end.
struct Poison {
    std::shared_ptr<Cause> cause;
    PoisonPtr before;
    std::uint64_t hops = 1;
    std::string operation;
    std::string file;  // With `line`, only for an operation that has no name.
    int line = 0;
    int device = 0;
    std::string variable;
    std::uint64_t variable_id = 0;
};

/// What an operation leaves in the variables that it writes.
struct Outcome {
    std::exception_ptr error;  // It failed.
    PoisonPtr skipped_for;     // It did not run.
};

class Failures {
public:
    /// How many causes `wait_all` lists after the first.
    static constexpr std::size_t max_listed = 8;

    /// Relaxed: a count that matters to an operation was raised by one that it depends on.
    [[nodiscard]] bool any_poison() const noexcept { return poisoned_.load(std::memory_order_relaxed) != 0; }
    /// The poison with the earliest cause among the variables whose value the operation sees (rule 8).
    [[nodiscard]] static PoisonPtr find_poison(const Operation& operation) noexcept;

    /// For an operation whose predecessors may not have ended: whether any of its variables has poison now.
    [[nodiscard]] bool touches_poison(const Operation& operation) noexcept;

    /// Poisons or heals what the operation writes, and notes a new error as unseen.
    void apply(const Operation& operation, const Outcome& outcome, std::uint32_t part = 0);
    void end_commutes(Variable& variable) noexcept;
    void copy_poison(const Variable& from, Variable& to) noexcept;
    void heal(Variable& variable) noexcept;

    /// The error for a waiter on a poisoned variable.
    [[nodiscard]] static OpError error_for(const Poison& poison);
    void mark_seen(const Poison& poison) noexcept;
    /// One error for all the unseen causes in `scope`, which then count as seen.
    [[nodiscard]] std::optional<OpError> take_unseen(Scope scope);

    /// Guards `unseen_`. Poison changes under it too, though the order of operations is what protects it,
    /// for `touches_poison` and for a fork. No exception is destroyed under it.
    std::mutex mutex;

private:
    void set(PoisonPtr& slot, PoisonPtr poison) noexcept;
    void add_unseen(std::shared_ptr<Cause> cause);

    alignas(cache_line_bytes) std::atomic<std::size_t> poisoned_{0};
    std::map<std::pair<std::uint64_t, std::uint32_t>, std::shared_ptr<Cause>> unseen_;
    std::size_t fold_size_ = 1024;
};

}  // namespace rwflow::detail
