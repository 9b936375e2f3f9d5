// Takes the noise out of the measured times of captured operations.
//
// Two tiles of one sweep do the same work, but their times differ with the core and the cache that each happened to
// find. A plan that believed those times would divide each sweep at another place, and so move data between cores.
#pragma once

#include <span>
#include <vector>

#include "engine/capture/dag.hpp"
#include "engine/capture/sequence.hpp"

namespace rwflow::detail {

/// Operations with the same body and about as many bytes get their median time, unless their own is far from that.
std::vector<float> even_out(std::span<const float> costs_ns, const Sequence& sequence, std::size_t first,
                            const Lists<Use>& uses);

}  // namespace rwflow::detail
