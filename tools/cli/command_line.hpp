// Turns the program's arguments into the command to run.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tools/cli/command.hpp"

namespace rwflow::cli {

/// The command that `words` (the arguments after the program's name) ask for, with its options stored.
/// `--help` and `--version` give commands too.
///
/// @throws std::invalid_argument  for bad usage.
std::unique_ptr<Command> parse_command_line(const std::vector<std::string>& words);

/// Whether `words` hold `--json`. It is known without parsing, so that usage errors can be JSON too.
bool wants_json(const std::vector<std::string>& words);

}  // namespace rwflow::cli
