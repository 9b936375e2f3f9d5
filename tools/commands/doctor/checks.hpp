// Judges a survey of the machine. It reads nothing itself, so a test can give it any machine.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/commands/doctor/scaling.hpp"
#include "tools/commands/doctor/survey.hpp"

namespace rwflow::doctor {

enum class Level : std::uint8_t {
    ok,
    note,     ///< Worth knowing, and often intended.
    warning,  ///< It costs speed.
    problem,  ///< It gives wrong results, or stops the engine.
};

struct Finding {
    std::string check;
    Level level;
    std::string text;
    /// Empty only for `Level::ok`.
    std::string fix{};
};

/// At least one finding for each check.
std::vector<Finding> check_machine(const Survey& survey);

Finding check_scaling(const detail::Machine& machine, const Scaling& scaling);

}  // namespace rwflow::doctor
