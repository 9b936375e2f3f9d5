// For builds without oneTBB, whose synchronisation ThreadSanitizer cannot see.
#include "engine/run/loop.hpp"

namespace rwflow::detail {

std::unique_ptr<LoopTeam> LoopTeam::with_stealing(int workers) { return with_shares(workers); }

}  // namespace rwflow::detail
