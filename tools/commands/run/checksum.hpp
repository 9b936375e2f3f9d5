// The checksum of the workloads.
#pragma once

#include "engine/base/fold.hpp"

namespace rwflow::workloads {

using detail::fold;

}  // namespace rwflow::workloads
