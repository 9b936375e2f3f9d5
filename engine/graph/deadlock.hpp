// Finds out whether a wait inside an operation can ever return (rule 12).
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/graph/claims.hpp"
#include "engine/graph/records.hpp"

namespace rwflow::detail {

/// An operation whose body is waiting for a `wait` step.
struct Blocked {
    const Operation* operation;
    Ref step;
};

/// The cycle that `waiter` would close, in words. `blocked` holds the waits that have no timeout.
/// The caller holds the graph's lock, so none of those operations can end meanwhile.
std::optional<std::string> find_deadlock(Blocked waiter, const std::vector<Blocked>& blocked, const Records& records,
                                         Claims& claims);

}  // namespace rwflow::detail
