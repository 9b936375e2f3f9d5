// The checksum of the workloads.
#pragma once

#include "engine/support/fold.hpp"

namespace rwflow::workloads {

using detail::fold;

}  // namespace rwflow::workloads
