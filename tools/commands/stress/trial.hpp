// One run of one program, under a watchdog and against the model.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "tools/commands/stress/model.hpp"
#include "tools/commands/stress/player.hpp"

namespace rwflow::stress {

/// The watchdog counts these rather than read the clock, so a process that is stopped for a while has not hung.
inline constexpr std::chrono::milliseconds tick{20};

struct Verdict {
    enum class Kind : std::uint8_t { clean, mismatch, hang, given_up };

    Kind kind = Kind::clean;
    Mismatch mismatch{};  // For a hang, `at` is where the pusher stands.
    Record record{};
};

/// Gives up on a program that has come to no new step for `patience`, or when `go_on`, which is called at each tick,
/// returns false. Its engine and threads are then left behind.
/// @throws  what the engine's constructor or a push throws.
Verdict run_trial(const std::shared_ptr<const Program>& program, const Machine& machine,
                  std::chrono::duration<double> patience, const std::function<bool()>& go_on, Coverage& coverage);

}  // namespace rwflow::stress
