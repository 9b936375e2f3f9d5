// Programs and verdicts as text.
#pragma once

#include <string>
#include <vector>

#include "tools/commands/stress/trial.hpp"

namespace rwflow::stress {

/// Its settings, and then one line for each step. Of a long one, only those around `focus`.
std::vector<std::string> list_program(const Program& program, std::size_t focus);

/// One sentence, for a mismatch or a hang.
std::string describe(const Program& program, const Verdict& verdict);

}  // namespace rwflow::stress
