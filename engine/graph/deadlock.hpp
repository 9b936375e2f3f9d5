// Finds out whether a wait inside an operation can ever return (rule 12), or one for memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/graph/claims.hpp"
#include "engine/graph/shards.hpp"

namespace rwflow::detail {

/// An operation whose body is waiting for a `wait` step.
struct Blocked {
    const Operation* operation;
    Ref step;
};

/// The cycle that `waiter` would close, in words. `blocked` holds the waits that have no timeout.
/// The caller holds the graph's lock, so none of those operations can end meanwhile.
std::optional<std::string> find_deadlock(Blocked waiter, const std::vector<Blocked>& blocked, const Shards& shards,
                                         Claims& claims);

/// What may yet free memory for an operation that is starved of it.
enum class Outlook : std::uint8_t {
    progress,     // Something that is running, or will run.
    completions,  // Only what waits for a `Completion` or a host guard.
    none,
};

/// Earlier operations count, since their closures may hold buffers, and so do the releases up to `horizon`.
/// That starts at 0, and stays where it is once no earlier operation can add one.
/// The caller holds the graph's lock, and keeps `starved` waiting.
Outlook find_outlook(const Operation& starved, std::uint64_t& horizon, const std::vector<Blocked>& blocked,
                     const Shards& shards, Claims& claims);

}  // namespace rwflow::detail
