// The state behind the handles `Resource` and `Group`.
//
// Note [Nested groups]
// An operation is in its own group and in all those of its pusher (rule 10). Its `GroupSet` names the first and points
// to the pusher's set, so a recursion that makes a group at each level adds one set for each level. The sets are also
// linked downwards, and each lists its own records and unseen errors. A wait or a cancellation therefore visits only
// what belongs to its group.
//
// A chain may name a group twice, or a group that has no handle left. Neither changes a result. `Groups::join` cuts
// both out now and then, so that an endless line of pushers does not keep an endless chain.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/list_link.hpp"
#include "engine/base/spin_lock.hpp"
#include "engine/graph/track.hpp"

namespace rwflow::detail {

class Groups;
struct GroupState;

struct ResourceState {
    std::weak_ptr<Core> core;
    std::string name;
    Units units;
    std::uint64_t id = 0;
};

/// Orders causes: the `seq` of the operation that failed, then its place in a launch.
using CausePlace = std::pair<std::uint64_t, std::uint32_t>;

/// The groups of an operation.
struct GroupSet : std::enable_shared_from_this<GroupSet> {
    explicit GroupSet(GroupState& first) noexcept : first_{first} {}
    GroupSet(const GroupSet&) = delete;
    GroupSet& operator=(const GroupSet&) = delete;
    ~GroupSet();

    [[nodiscard]] GroupState& first() const noexcept { return first_; }
    /// One of its groups that is cancelled, or null.
    [[nodiscard]] const GroupState* first_cancelled() const noexcept;

    /// These need the lock of the record's shard. Removing a record that is not listed does nothing.
    void add_record(Operation& record) const noexcept;
    void remove_record(Operation& record) const noexcept;
    /// For the holder of every shard's lock. `Extras::member` leads to the older ones, some of which may have ended.
    [[nodiscard]] Operation* newest_record() const noexcept { return records_; }

    mutable std::set<CausePlace> unseen;  // Guarded by the lock of `Failures`.

private:
    friend class Groups;

    static ListLink<const GroupSet>& among_inner(const GroupSet& set) noexcept { return set.among_inner_; }
    static ListLink<const GroupSet>& among_nested(const GroupSet& set) noexcept { return set.among_nested_; }
    void set_outer(std::shared_ptr<const GroupSet>& outer) const noexcept;

    GroupState& first_;
    Groups* groups_ = nullptr;                // Null for the set that is a group's own state.
    std::shared_ptr<const GroupSet> keeper_;  // Of `first_`.
    mutable std::atomic<const GroupState*> cancelled_{nullptr};

    mutable SpinLock records_lock_;
    mutable Operation* records_ = nullptr;

    // Guarded by the lock of `Groups`.
    mutable std::shared_ptr<const GroupSet> outer_;
    mutable std::uint64_t outer_joined_ = 0;  // The pusher's `Extras::joined`.
    mutable std::size_t depth_ = 1;           // No less than the length of its chain.
    mutable std::shared_ptr<const GroupSet> cancelled_keeper_;
    mutable const GroupSet* inner_ = nullptr;  // The sets whose `outer_` is this one.
    mutable ListLink<const GroupSet> among_inner_;
    mutable ListLink<const GroupSet> among_nested_;
    mutable const GroupSet* next_to_visit_ = nullptr;
    mutable std::uint64_t mark_ = 0;
};

/// A group. It is also the set of the operations that are in no other group.
struct GroupState : GroupSet {
    GroupState() noexcept : GroupSet{*this} {}

    std::weak_ptr<Core> core;
    std::string name;
    std::weak_ptr<const void> handles;  // Expires when nobody can wait for it or cancel it any more.
    std::atomic<bool> cancelled{false};
    Ref given_up_wait;                 // Guarded by the graph's lock.
    const GroupSet* nested = nullptr;  // The other sets whose first group this is. Guarded by the lock of `Groups`.
};

/// The state of a new `Group` handle.
[[nodiscard]] std::shared_ptr<const GroupSet> make_group(std::weak_ptr<Core> core, std::string_view name);

// A group's flag is set after all its sets are marked, so the cancellation takes effect at one instant.
// Acquire: a body that sees the cancellation sees what the canceller wrote before.
inline const GroupState* GroupSet::first_cancelled() const noexcept {
    const GroupState* outer = cancelled_.load(std::memory_order_acquire);
    if (first_.cancelled.load(std::memory_order_acquire)) {
        return &first_;
    }
    return outer != nullptr && outer->cancelled.load(std::memory_order_acquire) ? outer : nullptr;
}

/// What `wait_all` (no group) or `Group::wait` covers: the pushes up to `horizon`, and what they push.
struct Coverage {
    const GroupState* group = nullptr;
    std::uint64_t horizon = UINT64_MAX;
    bool with_holds = false;    // A `hold` is no operation: only `shutdown` must wait for it.
    bool only_started = false;  // For a group that is cancelled: leaves out those that will be skipped for that.
};

/// The members of a set that joined up to `horizon`, and what they push.
struct Branch {
    std::shared_ptr<const GroupSet> set;
    std::uint64_t horizon = 0;
};

struct Membership {
    std::shared_ptr<const GroupSet> groups;
    std::uint64_t joined = 0;  // See `Extras::joined`. 0: with this very push.
};

/// How the groups of one engine nest. It must outlive every record and every unseen error.
class Groups {
public:
    /// For a push that names the group `own`, which may be null. `around` is that of its pusher or its `Scope`.
    [[nodiscard]] Membership join(const GroupSet* own, Membership around);
    void cancel(GroupState& group) noexcept;

    /// Calls `visit(set, horizon)` under the lock. Together the calls make up the coverage, which must have a group: of
    /// each set, the members that joined up to that horizon. A set may come twice.
    template <class Visit>
    void for_each_set(Coverage coverage, Visit&& visit);
    template <class Visit>
    void for_each_set(std::span<const Branch> branches, Visit&& visit);

    /// A number for each set, which may be null. Sets with equal numbers have the same groups that can still be waited
    /// for.
    [[nodiscard]] std::vector<std::size_t> classify(std::span<const GroupSet* const> sets);

    /// A leaf. No set is destroyed under it.
    SpinLock lock;

private:
    template <class Visit, class Start>
    void descend(Visit& visit, Start&& start);
    void shorten_chain(const std::shared_ptr<const GroupSet>& innermost,
                       std::vector<std::shared_ptr<const GroupSet>>& chain);

    std::uint64_t mark_ = 0;
    std::ptrdiff_t credit_ = 0;  // How many steps along chains the pushes have paid for.
};

template <class Visit>
void Groups::for_each_set(Coverage coverage, Visit&& visit) {
    descend(visit, [&](const auto& enter) {
        enter(*coverage.group, coverage.horizon);
        for (const GroupSet* set = coverage.group->nested; set != nullptr; set = set->among_nested_.next) {
            enter(*set, coverage.horizon);
        }
    });
}

template <class Visit>
void Groups::for_each_set(std::span<const Branch> branches, Visit&& visit) {
    descend(visit, [&](const auto& enter) {
        for (const Branch& branch : branches) {
            enter(*branch.set, branch.horizon);
        }
    });
}

template <class Visit, class Start>
void Groups::descend(Visit& visit, Start&& start) {
    const std::lock_guard guard{lock};
    const std::uint64_t mark = ++mark_;
    const GroupSet* to_visit = nullptr;
    const auto enter = [&](const GroupSet& set, std::uint64_t horizon) {
        visit(set, horizon);
        for (const GroupSet* inner = set.inner_; inner != nullptr; inner = inner->among_inner_.next) {
            if (inner->outer_joined_ <= horizon && std::exchange(inner->mark_, mark) != mark) {
                inner->next_to_visit_ = std::exchange(to_visit, inner);
            }
        }
    };
    start(enter);
    while (to_visit != nullptr) {
        enter(*std::exchange(to_visit, to_visit->next_to_visit_), UINT64_MAX);
    }
}

}  // namespace rwflow::detail
