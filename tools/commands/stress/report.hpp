// What `rwflow stress` prints.
#pragma once

#include "tools/cli/fwd.hpp"
#include "tools/commands/stress/campaign.hpp"

namespace rwflow::stress {

/// Those that choose its programs and what they run on.
std::string options_of(const Campaign& campaign);

cli::Result report(const Campaign& campaign, const Summary& summary);

}  // namespace rwflow::stress
