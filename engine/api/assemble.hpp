// Puts an engine together: the core, with the executor, the probes and the watchdog that the options ask for.
#pragma once

#include <memory>
#include <rwflow/detail/fwd.hpp>
#include <rwflow/options.hpp>

namespace rwflow::detail {

/// The core has not been started.
/// @throws std::invalid_argument  naming the option or environment variable that is bad.
std::shared_ptr<Core> make_core(const Options& options);

}  // namespace rwflow::detail
