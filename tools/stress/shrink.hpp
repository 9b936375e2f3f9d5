// Makes a failing program smaller and plainer, as long as it still fails.
#pragma once

#include <functional>

#include "tools/stress/program.hpp"

namespace rwflow::stress {

/// The result is `program`, or the last candidate for which `fails` returned true. Stops once `go_on` returns false.
Program shrink(Program program, const std::function<bool(const Program&)>& fails, const std::function<bool()>& go_on);

}  // namespace rwflow::stress
