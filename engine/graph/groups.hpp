// The state behind the handles `Resource` and `Group`.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "engine/graph/track.hpp"

namespace rwflow::detail {

struct ResourceState {
    std::weak_ptr<Core> core;
    std::string name;
    Units units;
    std::uint64_t id = 0;
};

struct GroupState {
    std::weak_ptr<Core> core;
    std::string name;
    std::weak_ptr<const void> handles;  // Expires when nobody can wait for it or cancel it any more.
    std::atomic<bool> cancelled{false};
    bool has_failed = false;  // Guarded by the lock of `Failures`.

    std::atomic<std::uint64_t> first_seq{UINT64_MAX};  // Relaxed: it is read while every shard is locked.
    Ref given_up_wait;                                 // Guarded by the graph's lock.
};

/// The groups of an operation: its own first, then those of the operation that pushed it. Never changed.
struct GroupSet : std::enable_shared_from_this<GroupSet> {
    struct Member {
        std::shared_ptr<GroupState> group;
        /// `seq` of the push from outside the group that led to the operation. For the first member it is kept
        /// with the operation, so that all of a group's operations can share one set.
        std::uint64_t joined = 0;
    };
    std::vector<Member> members;

    [[nodiscard]] GroupState& first() const noexcept { return *members.front().group; }
    [[nodiscard]] const Member* find(const GroupState* group) const noexcept {
        const auto found = std::ranges::find(members, group, [](const Member& each) { return each.group.get(); });
        return found != members.end() ? &*found : nullptr;
    }
    [[nodiscard]] const GroupState* first_cancelled() const noexcept {
        for (const Member& member : members) {
            // Acquire: a body that sees the cancellation sees what the canceller wrote before.
            if (member.group->cancelled.load(std::memory_order_acquire)) {
                return member.group.get();
            }
        }
        return nullptr;
    }
};

/// What `wait_all` (no group) or `Group::wait` covers: the pushes up to `horizon`, and what they push.
struct Scope {
    const GroupState* group = nullptr;
    std::uint64_t horizon = UINT64_MAX;
    bool with_holds = false;  // A `hold` is no operation: only `shutdown` must wait for it.

    [[nodiscard]] bool covers(std::uint64_t origin, const GroupSet* groups, std::uint64_t joined) const noexcept {
        if (group == nullptr) {
            return origin <= horizon;
        }
        const GroupSet::Member* member = groups != nullptr ? groups->find(group) : nullptr;
        return member != nullptr && (member->joined != 0 ? member->joined : joined) <= horizon;
    }
};

}  // namespace rwflow::detail
