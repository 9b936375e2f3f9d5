// A run of `rwflow stress`: one program after another, until the count or the time is reached, or one fails.
#pragma once

#include <optional>
#include <string>

#include "tools/commands/stress/generator.hpp"
#include "tools/commands/stress/trial.hpp"

namespace rwflow::stress {

using Seconds = std::chrono::duration<double>;

struct Campaign {
    std::uint64_t seed = 1;
    std::uint64_t first_program = 0;
    bool dense = false;
    /// With `all_briefly`, each program is run again with a fault at each of its reads and writes in turn.
    Spilling spilling = Spilling::some;
    std::uint64_t operations = UINT64_MAX;
    Seconds duration = Seconds::max();
    Seconds patience{20};
    Seconds shrink_time{60};
    Machine machine{};
};

struct Finding {
    std::uint64_t index = 0;
    std::uint64_t operations = 0;  // With `index`, what generates the program again.
    std::size_t original_steps = 0;
    Program program;  // Shrunk.
    Verdict verdict;
    bool recurred = false;
};

/// Of the programs that have passed.
struct Summary {
    std::uint64_t programs = 0;
    std::uint64_t operations = 0;
    /// Of all that the engine was seen to do in the programs that do not race.
    std::uint64_t digest = 0;
    Coverage coverage;
    Seconds elapsed{};
    bool interrupted = false;
    bool shrinking = false;
    std::optional<Finding> finding;
};

/// Calls `go_on` before each program and at each tick, on the calling thread. Once that returns false, the program in
/// hand has a second to end.
Summary run_campaign(const Campaign& campaign, const std::function<bool(const Summary&)>& go_on);

}  // namespace rwflow::stress
