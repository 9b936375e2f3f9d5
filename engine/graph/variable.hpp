// The state behind the handles `Var`, `Resource` and `Group`.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/text.hpp"
#include "engine/graph/operation.hpp"

namespace rwflow::detail {

struct ParkedRun;
struct Poison;
using PoisonPtr = std::shared_ptr<const Poison>;

/// What at most `capacity` operations hold at once. Guarded by its stripe of the lock of `Claims`.
struct Units {
    int capacity = 1;
    int held = 0;
    ParkedRun* first_parked = nullptr;
    ParkedRun* last_parked = nullptr;
};

inline std::string variable_label(std::string_view name, std::uint64_t id) {
    return name.empty() ? "variable #" + std::to_string(id) : quote(name);
}

/// Operations hold no reference: the last handle pushes a `release` step, which follows them all.
struct alignas(cache_line_bytes) Variable {
    static constexpr std::uint8_t mixed = 0x80;
    /// Who has pushed operations on it of late: see `Shards::choose`.
    struct alignas(4) Visits {
        std::uint8_t shard;
        std::uint8_t handovers;
        std::uint16_t streak;
    };

    // The pushers' line. Guarded by the lock of its home, but for `core`, which is constant.
    Core* core = nullptr;
    Ref writer;
    Ref* sharers = nullptr;  // The reads or commutes since `writer`. Some that have ended may be left out.
    std::uint32_t sharer_count = 0;
    std::uint32_t sharer_room = 0;
    std::uint64_t writers_pushed = 0;
    std::uint64_t mark = 0;  // With `mark_index`, finds it when one push names it twice.
    std::uint32_t mark_index = 0;
    bool commuting = false;
    std::atomic<std::uint8_t> home{0};  // A shard, and perhaps `mixed`. Only changes while every shard is locked.
    std::uint8_t birthplace = 0;        // The shard that has its memory. Constant.

    // Rarely touched.
    alignas(cache_line_bytes) std::atomic<std::uint32_t> handles{1};
    std::atomic<Visits> visits{};
    std::shared_ptr<Core> owner;
    std::shared_ptr<void> payload;  // Lives until the variable is released.
    std::uint64_t id = 0;
    std::string name;
    // For reading and for writing. Guarded by the graph's lock. See Note [Waits that give up].
    std::array<Ref, 2> given_up_waits;
    std::unique_ptr<StreamOrder> stream_order;  // From the first push to a GPU on.
    /// Called once with the payload, when the last handle is gone and every operation has ended or is issued.
    void (*on_unused)(void* payload) noexcept = nullptr;

    // The workers' line. Only a writer changes it, so the order of operations protects it.
    alignas(cache_line_bytes) std::atomic<std::uint64_t> version{0};
    PoisonPtr poison;
    PoisonPtr commute_poison;  // Becomes `poison` when the run of commutes ends.
    Units commute_turn;

    void note_unused() noexcept {
        if (on_unused != nullptr) {
            std::exchange(on_unused, nullptr)(payload.get());
        }
    }

    [[nodiscard]] std::string label() const { return variable_label(name, id); }
};
static_assert(sizeof(Variable) == 4 * cache_line_bytes);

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
