// Gives the temporaries of a replay their places in one block.
//
// Note [Temporaries]
// A temporary is a buffer that only the replay still holds, that nothing wrote before the capture, and whose first
// operation overwrites all of it. No launch can see what the last left in it, so it needs memory only from its first
// operation to its last.
//
// Sharing memory is an order like any other, so it is said with accesses: the first operation of a temporary also
// overwrites the variables of those that had its bytes before, in this launch or the last. That order would make
// independent branches take turns. So the operations are first dealt out to as many branches as can run at once,
// and only temporaries of one branch share.
#pragma once

#include "storage/capture/captured_buffers.hpp"

namespace rwflow::detail {

/// @throws OutOfMemory  if the host has no room for the block.
void plan_temporaries(Sequence& sequence, StorageCore& storage, const ReplayLayer& layer, ReplayStatistics& statistics);

}  // namespace rwflow::detail
