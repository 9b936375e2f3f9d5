// The order in which contenders take their turns.
#pragma once

#include <cstddef>

namespace rwflow::bench {

/// Calls `visit` with each index below `count`. Each round starts one place further on, so nobody is always first.
template <class Visit>
void in_rotation(int round, std::size_t count, const Visit& visit) {
    for (std::size_t turn = 0; turn < count; ++turn) {
        visit((turn + round) % count);
    }
}

}  // namespace rwflow::bench
