// Checks the options, and merges in the RWFLOW_* environment variables.
#pragma once

#include <memory>
#include <optional>
#include <rwflow/options.hpp>
#include <string>

namespace rwflow::detail {

class ScheduleSession;

inline constexpr int max_workers = 4096;

/// `workers` stays 0 if neither the options nor the environment give a count.
/// @throws std::invalid_argument  naming the option or variable that is bad.
Options resolve_options(Options options);

/// The session that a new engine belongs to: that of `explore`, or of the environment. Mostly null.
/// @throws std::invalid_argument  naming the variable that is bad.
std::shared_ptr<ScheduleSession> schedule_session();

/// `RWFLOW_TRACE`, or empty.
std::string trace_in_environment();
/// Empty unless the variable holds a whole number.
std::optional<std::uint64_t> number_in_environment(const char* name);

/// The least `LogLevel` that `RWFLOW_LOG` lets through; above them all for `off`.
int least_log_level();

}  // namespace rwflow::detail
