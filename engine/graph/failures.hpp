// The error model (rules 6 to 9): causes, the poison that carries them, and which nobody has seen.
#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <rwflow/errors.hpp>
#include <string>

#include "engine/graph/addresses.hpp"
#include "engine/graph/operation.hpp"
#include "engine/graph/poison_map.hpp"

namespace rwflow::detail {

/// A variable that has poison, as a message names it.
struct Carrier {
    std::string label;
    std::string writer;      // The name of the operation that poisoned it, if the variable has no name.
    std::size_t stains = 0;  // See `PoisonMap`.
};
using Carriers = std::map<std::uint64_t, Carrier>;  // By the variable's id, and so the oldest first.

/// One failure of one operation.
struct Cause {
    std::exception_ptr exception;
    const void* owner = nullptr;  // The `Failures` of its engine, which may be gone. It is only compared.
    std::uint64_t seq = 0;
    std::uint32_t part = 0;  // Orders the operations of one launch, which share `seq`.
    std::string name;
    std::string file;
    int line = 0;
    int device = 0;

    // For a body that has let the `OpError` of a wait escape. However deep such waits nest, `exception` is the error of
    // the innermost, and `root` is the cause of that. So no cause keeps a chain of others.
    std::shared_ptr<const Cause> root;
    std::size_t waits = 0;
    std::size_t others = 0;  // The further failures that those waits have reported.

    Carriers carriers;  // The only field that changes. Guarded by the lock of `Failures`.

    [[nodiscard]] CausePlace place() const noexcept { return {seq, part}; }
};

/// A base for the error with which a binding skips bodies as it closes. That counts as later than every real
/// failure, so that it hides none.
struct RanksLast {};

/// The last hop of a path from a cause to a variable. A long path keeps its start and its end.
struct Poison {
    std::shared_ptr<Cause> cause;
    PoisonPtr before;
    std::uint64_t hops = 1;  // 0: a guard has failed, and `variable` is not poisoned.
    std::string operation;
    std::string file;  // With `line`, only for an operation that has no name.
    int line = 0;
    int device = 0;
    Carrier variable;
    std::uint64_t variable_id = 0;
    bool refuses_writer = false;  // It is the error of a guard that writes.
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

    explicit Failures(Groups& groups) noexcept : groups_{groups} {}

    /// Relaxed: a count that matters to an operation was raised by one that it depends on.
    [[nodiscard]] bool any_poison() const noexcept { return poisoned_.load(std::memory_order_relaxed) != 0; }
    /// For a record whose predecessors have ended: the poison with the earliest cause among the bytes that it sees
    /// (rule 8). Where it is no commute, it ends the run of commutes, whose poison counts from then on.
    [[nodiscard]] PoisonPtr find_poison(std::span<const Use> uses) noexcept;
    /// The same, for a wait that follows nothing.
    [[nodiscard]] PoisonPtr find_poison(std::span<const Access> accesses) noexcept;

    /// For an operation whose predecessors may not have ended: whether any of its bytes has poison now.
    [[nodiscard]] bool touches_poison(std::span<const Use> uses) noexcept;

    /// Poisons or heals what the operation writes, and notes a new error as unseen.
    void apply(const Operation& operation, const Outcome& outcome, std::uint32_t part = 0);
    void heal(std::span<const Use> uses) noexcept;
    /// For the release of a variable that has no address.
    void forget(Variable& variable) noexcept;
    /// For that of one that has, under the lock of the addresses, among which it is no longer listed.
    void forget(const Region& bytes, RegionIndex& others, PoisonMap::Removed& removed) noexcept;

    /// The oldest `most` variables that have poison from the cause now, and as many for a root in this engine.
    [[nodiscard]] Carriers carriers_of(const Cause& cause, std::size_t most);
    void mark_seen(const Poison& poison) noexcept;
    /// One error for all the unseen causes in `coverage`, which then count as seen.
    [[nodiscard]] std::optional<OpError> take_unseen(Coverage coverage);

    /// Pushes up to here were made by a parent process. Constant but at a fork.
    std::uint64_t last_inherited_seq = 0;

    /// Guards `unseen_` and all poison. No exception is destroyed under it.
    std::mutex mutex;

private:
    struct Unseen {
        std::shared_ptr<Cause> cause;
        std::uint64_t origin = 0;
        Membership membership;
        std::size_t folded = 0;  // Later causes that are only counted.
    };
    using UnseenMap = std::map<CausePlace, Unseen>;

    [[nodiscard]] static bool may_have_poison(const Variable& variable) noexcept;
    [[nodiscard]] PoisonMap* map_of(const Variable& variable) noexcept;
    template <class Change>
    void change(Variable& variable, Change&& change);
    void look_at(Variable& variable, const Region& bytes, AccessMode mode, PoisonPtr& earliest);
    void add_unseen(const Operation& operation, std::shared_ptr<Cause> cause);
    void fold_unseen(UnseenMap& dropped);
    UnseenMap::node_type extract_unseen(UnseenMap::iterator entry) noexcept;

    Groups& groups_;
    alignas(cache_line_bytes) std::atomic<std::size_t> poisoned_{0};  // The maps that are not empty.
    PoisonMap at_addresses_;
    UnseenMap unseen_;
    std::size_t fold_size_ = 1024;
};

}  // namespace rwflow::detail
