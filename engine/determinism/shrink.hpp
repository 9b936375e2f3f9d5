// From an order that changes the result to the one pair of events that does.
#pragma once

#include <functional>
#include <optional>

#include "engine/determinism/script.hpp"

namespace rwflow::detail {

struct Rerun {
    bool differs = false;
    Script happened;
};

struct SwappedPair {
    ScheduleEvent first;  // In the serial order.
    ScheduleEvent second;
    Script failing;  // It differs from an order that passes only in having `second` right before `first`.
};

/// Reruns the program about 2 log(events) times. Gives nothing if the program does not follow a script.
/// `rerun` fills in what happened only if it is asked to.
[[nodiscard]] std::optional<SwappedPair> shrink_to_pair(const Script& serial, const Script& failing,
                                                        const std::function<Rerun(Script, bool with_events)>& rerun);

}  // namespace rwflow::detail
