// What an `OpError` says (rules 7 and 9). No message grows with the length of a path, or with the depth of waits.
#pragma once

#include <string>

#include "engine/graph/failures.hpp"
#include "engine/graph/shards.hpp"

namespace rwflow::detail {

/// How messages name the variable of a use that `writer` poisons. Unnamed data goes by the line that makes it.
[[nodiscard]] Carrier carrier_of(Use use, const Operation& writer);

/// One line: which operation failed, and why.
[[nodiscard]] std::string summary_of(const Cause& cause);

/// The variables that will have poison from the cause once the latest pushes have ended. Healing only some of them
/// does not help, since the others poison those again. The caller holds the graph's lock.
[[nodiscard]] Carriers foresee_carriers(const Cause& cause, Failures& failures, const Shards& shards);

/// For a waiter on a poisoned variable.
[[nodiscard]] std::string message_for(const Poison& poison, Carriers carriers);

}  // namespace rwflow::detail
