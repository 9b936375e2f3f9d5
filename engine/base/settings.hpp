// Checks the options, and merges in the RWFLOW_* environment variables.
#pragma once

#include <optional>
#include <rwflow/options.hpp>
#include <string>
#include <string_view>

namespace rwflow::detail {

inline constexpr int max_workers = 4096;

/// Leaves the schedule to `resolve_schedule`.
/// `workers` stays 0 if neither the options nor the environment give a count.
/// @throws std::invalid_argument  naming the option or variable that is bad.
Options resolve_options(Options options);

/// The value of an environment variable, without white space around it. Empty counts as unset.
std::string_view setting_in_environment(const char* name);
/// @throws std::invalid_argument  "cannot start the engine: NAME is VALUE, ADVICE".
[[noreturn]] void refuse_setting(const std::string& name, const std::string& value, const std::string& advice);

/// `RWFLOW_TRACE`, or empty.
std::string trace_in_environment();
/// Empty unless the variable holds a whole number.
std::optional<std::uint64_t> number_in_environment(const char* name);

/// The least `LogLevel` that `RWFLOW_LOG` lets through; above them all for `off`.
int least_log_level();

}  // namespace rwflow::detail
