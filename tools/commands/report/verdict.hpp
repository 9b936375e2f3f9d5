// What limited a run, in words.
#pragma once

#include <string>
#include <vector>

#include "tools/commands/report/analysis.hpp"

namespace rwflow::report {

enum class Limit : std::uint8_t {
    critical_path,
    pushing_thread,
    small_operations,
    resource,
    byte_budget,
    moving_data,
    blocked_bodies,
    cores,
    nothing
};

/// As in the JSON.
const char* key_of(Limit limit);

/// A part of the cores' time. `Limit::nothing` is the time inside bodies, less the sleep that cost time.
struct Share {
    Limit limit;
    const char* label;
    double fraction;
};

struct Verdict {
    Limit limit = Limit::nothing;
    /// The variable, resource or cause of sleep that the headline names, if it names one.
    std::string subject{};
    std::string headline{};
    std::string evidence{};
    std::vector<std::string> advice{};
    std::vector<Share> shares{};
    std::vector<std::string> warnings{};
};

/// The sentences for `Limit::blocked_bodies`.
void explain_blocked_bodies(const Trace& trace, const Analysis& analysis, Verdict& verdict);

/// Those for `Limit::moving_data`.
void explain_moving_data(const Trace& trace, const Analysis& analysis, Verdict& verdict);

Verdict judge(const Trace& trace, const Analysis& analysis);

}  // namespace rwflow::report
