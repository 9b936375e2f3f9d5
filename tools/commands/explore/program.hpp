// Runs the user's program under one schedule after another, and leaves nothing of it behind.
#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "engine/base/deadline.hpp"
#include "engine/determinism/search.hpp"
#include "tools/cli/process.hpp"
#include "tools/commands/explore/shared_input.hpp"

namespace rwflow::cli {

/// While it lives, it takes the signals that end a process, and adopts the program's orphans.
class ExploredProgram {
public:
    ExploredProgram(std::vector<std::string> words, bool compare_stderr);
    ExploredProgram(const ExploredProgram&) = delete;
    ExploredProgram& operator=(const ExploredProgram&) = delete;
    ~ExploredProgram();

    /// @throws std::invalid_argument  if it cannot be started.
    /// @throws std::runtime_error     on Ctrl-C and its like.
    detail::Trial run(const detail::SchedulePlan& plan, double timeout_seconds);

private:
    pid_t start(const std::string& schedule, const Descriptor& output, const Descriptor& errors);
    bool has_exited(pid_t child);
    int end_all(pid_t child) noexcept;

    std::vector<std::string> words_;
    const bool compare_stderr_;
    SharedInput input_;
    std::vector<pid_t> foreign_children_;  // A shell can leave us some, as for `> >(tee log)`.
    ScratchFolder folder_{"explore"};
    Pipe signals_ = make_pipe();
    std::vector<std::pair<int, struct sigaction>> old_actions_;
};

}  // namespace rwflow::cli
