// Finds out whether a wait inside an operation can ever return (rule 12), or one for memory.
#pragma once

#include <array>
#include <memory_resource>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/graph/claims.hpp"
#include "engine/graph/poison_map.hpp"
#include "engine/graph/shards.hpp"

namespace rwflow::detail {

/// An operation whose body is waiting for a `wait` step.
struct Blocked {
    const Operation* operation = nullptr;
    Ref step{};
    std::span<const Ref> awaited{};  // The step's predecessors. Empty if they are not known.
};

/// The wait of a body that runs the one operation which it waits for. It gets a step only if a search needs one.
struct HelpingWait {
    const Operation* operation;
    Ref awaited;
    Access access;
    PoisonPtr poison{};  // What the awaited operation has left.
    Ref step{};
    ListLink<HelpingWait> link{};
};

/// The waits in bodies that have no timeout. Guarded by the graph's lock, so none of those operations can end while
/// they are looked at.
class BlockedWaits {
public:
    void add(const Blocked& wait, bool is_suspended) noexcept;
    void remove(const Blocked& wait) noexcept;
    /// These two need only the lock of that shard, unless the wait has been given a step.
    void add_helping(HelpingWait& wait, std::size_t shard) noexcept;
    void remove_helping(HelpingWait& wait) noexcept;
    /// Gives the helping waits their steps, in `graph`. It must come before the calls below.
    void index(Graph& graph);
    void clear() noexcept;

    [[nodiscard]] bool empty() const noexcept { return by_operation_.empty(); }
    [[nodiscard]] bool contains(const Operation& operation) const noexcept {
        const auto found = by_operation_.lower_bound({&operation});
        return found != by_operation_.end() && found->operation == &operation;
    }
    [[nodiscard]] std::vector<Blocked> all() const;
    /// The operation that waits for the step, or null.
    [[nodiscard]] static const Operation* waiter_of(const Operation& step) noexcept {
        return step.kind == Kind::wait && !step.ended() ? step.waiter.operation : nullptr;
    }

    /// The cycle that `waiter` would close, in words.
    [[nodiscard]] std::optional<std::string> find_deadlock(const Blocked& waiter, Graph& graph, Claims& claims);

private:
    enum class Finding : std::uint8_t { harmless, suspect, out_of_steps };

    [[nodiscard]] bool may_deadlock(const Blocked& waiter, Graph& graph);
    [[nodiscard]] bool may_lack_for_ever(const Operation& operation, const Operation& waiter) const;
    [[nodiscard]] Finding look_back(const Blocked& waiter, Graph& graph, std::ptrdiff_t steps);
    [[nodiscard]] Finding look_ahead(const Blocked& waiter, Graph& graph, std::ptrdiff_t steps);

    /// Then by the step, since each task of a fork may have a wait of its own.
    struct ByOperation {
        bool operator()(const Blocked& a, const Blocked& b) const noexcept {
            return a.operation != b.operation ? std::less{}(a.operation, b.operation) : a.step.seq < b.step.seq;
        }
    };
    struct alignas(2 * cache_line_bytes) Unindexed {
        HelpingWait* first = nullptr;
    };

    std::array<Unindexed, tuning::max_shards> unindexed_;
    std::pmr::unsynchronized_pool_resource memory_;
    std::pmr::set<Blocked, ByOperation> by_operation_{&memory_};
    std::pmr::unordered_map<const Units*, int> held_units_{&memory_};  // Counted once for each wait of a holder.
    std::vector<const Operation*> frontier_;                           // Kept between searches only for its memory.
};

/// What may yet free memory for an operation that is starved of it.
enum class Outlook : std::uint8_t {
    progress,     // Something that is running, or will run.
    completions,  // Only what waits for a `Completion` or a host guard.
    none,
};

/// Earlier operations count, since their closures may hold buffers, and so do the releases up to `horizon`.
/// That starts at 0, and stays where it is once no earlier operation can add one.
/// The caller holds the graph's lock, and keeps `starved` waiting.
Outlook find_outlook(const Operation& starved, std::uint64_t& horizon, const BlockedWaits& blocked,
                     const Shards& shards, Claims& claims);

}  // namespace rwflow::detail
