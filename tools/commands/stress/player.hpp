// Runs a program on an engine of its own.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "tools/commands/stress/observation.hpp"
#include "tools/commands/stress/program.hpp"

namespace rwflow::stress {

struct Machine {
    int workers = 0;
    /// Such as `cuda:0`. Empty: none.
    std::string gpu{};
    /// Where programs spill. `run_trial` makes a directory in it, or if it is empty, in the temporary directory.
    std::string directory{};
    /// Called in each body. Through it, tests plant the faults that `stress` must find.
    std::function<void(const Step&)> in_body{};
};

/// `position` is set to the index of each step as a pusher comes to it.
Record play(const Program& program, const Machine& machine, std::atomic<std::size_t>& position);

}  // namespace rwflow::stress
