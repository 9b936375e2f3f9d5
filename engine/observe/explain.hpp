// Why a running engine waits, in words.
#pragma once

#include <functional>
#include <string>

#include "engine/observe/backlog.hpp"

namespace rwflow::detail {

/// Calls `look` under the graph's lock.
void with_backlog(Core& core, const std::function<void(const Backlog&)>& look);

/// No accesses stand for everything.
std::string explain(Core& core, std::span<const Access> accesses);

}  // namespace rwflow::detail
