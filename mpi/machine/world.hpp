// What a `World` is.
#pragma once

#include <rwflow/mpi/world.hpp>

#include "mpi/messages/wire.hpp"

namespace rwflow::detail::net {

struct WorldState {
    explicit WorldState(std::optional<int> fortran_handle);

    Wire wire;
    std::vector<int> cpus;
    int quota_workers = 0;  // Its part of the CPU quota, if that is the tighter limit.
    // Among the ranks of this machine that see the same GPUs.
    int gpu_place = 0;
    int gpu_takers = 0;
};

}  // namespace rwflow::detail::net
