// Makes a failing program smaller and plainer, as long as it still fails.
#pragma once

#include <functional>

#include "tools/commands/stress/program.hpp"

namespace rwflow::stress {

/// The last candidate for which `fails` returns true is the smallest. Stops once `go_on` returns false.
void shrink(Program program, const std::function<bool(const Program&)>& fails, const std::function<bool()>& go_on);

}  // namespace rwflow::stress
