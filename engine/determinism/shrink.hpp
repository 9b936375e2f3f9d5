// From an order that changes the result to the one pair of events that does.
#pragma once

#include <functional>
#include <optional>

#include "engine/determinism/script.hpp"

namespace rwflow::detail {

struct Replayed {
    bool differs = false;
    Script happened;
};

struct SwappedPair {
    ScheduleEvent first;  // In the serial order.
    ScheduleEvent second;
    Script failing;  // It differs from an order that passes only in having `second` right before `first`.
};

/// Replays about twice the logarithm of the number of events. Gives nothing if the program does not follow.
/// `replay` fills in what happened only if it is asked to.
[[nodiscard]] std::optional<SwappedPair> shrink_to_pair(
    const Script& serial, const Script& failing, const std::function<Replayed(Script, bool with_events)>& replay);

}  // namespace rwflow::detail
