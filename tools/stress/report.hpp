// What `rwflow stress` prints.
#pragma once

#include "tools/cli/command.hpp"
#include "tools/stress/campaign.hpp"

namespace rwflow::stress {

cli::Result report(const Campaign& campaign, const Summary& summary);

}  // namespace rwflow::stress
