// Why a running engine waits, in words.
#pragma once

#include <functional>
#include <string>

#include "engine/observe/backlog.hpp"

namespace rwflow::detail {

/// Calls `look` under the graph's lock.
void with_backlog(Core& core, const std::function<void(const Backlog&)>& look);

/// A null `source` stands for everything.
std::string explain(Core& core, AccessSource* source);
std::string explain(Core& core, Access access);

}  // namespace rwflow::detail
