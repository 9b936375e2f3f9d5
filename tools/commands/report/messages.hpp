// Finds the operations of different ranks that belong to one message or collective, by their names.
#pragma once

#include <vector>

#include "tools/commands/report/trace.hpp"

namespace rwflow::report {

/// `waiter` cannot end before `awaited`, of another rank, has started.
struct Message {
    Index awaited;
    Index waiter;
};

/// `pushes` has the operations in push order. Takes the time for which each waiter waited out of its cost, and counts
/// the matches in `trace.messages`.
std::vector<Message> match_messages(Trace& trace, const std::vector<Index>& pushes);

}  // namespace rwflow::report
