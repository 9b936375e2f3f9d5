// What RWFLOW_SCHEDULE, RWFLOW_RECORD and `explore` ask of a new engine.
#pragma once

#include <memory>
#include <rwflow/options.hpp>

#include "engine/determinism/session.hpp"

namespace rwflow::detail {

/// Merges the schedule, and the limits that follow from it, into options that `resolve_options` has checked.
/// @throws std::invalid_argument  naming the variable that is bad.
Options resolve_schedule(Options options);

/// The session that a new engine belongs to: that of `explore`, or of the environment. Mostly null.
/// @throws std::invalid_argument  naming the variable that is bad.
std::shared_ptr<ScheduleSession> schedule_session();

}  // namespace rwflow::detail
