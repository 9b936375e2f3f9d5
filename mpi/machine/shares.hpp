// How the ranks of one machine divide it.
#pragma once

#include <string>
#include <vector>

#include "engine/topology/topology.hpp"

namespace rwflow::detail::net {

/// The part of `count` things that is for the taker at `place`: a stretch, or one that others get too.
std::vector<int> share_of(int count, int place, int takers);

/// `grants` has the CPUs that each rank may use, ascending. Those that several may use are dealt out among them as
/// whole cores, neighbours together; as hardware threads if the cores are too few. Never empty.
std::vector<int> share_of_cpus(const Topology& topology, const std::vector<std::vector<int>>& grants, int place);

/// Equal for two ranks of a machine if CUDA shows them the same GPUs. It does not start CUDA's driver.
/// `devices` is the folder of the device files.
std::vector<int> view_of_gpus(const std::string& devices = "/dev");

}  // namespace rwflow::detail::net
