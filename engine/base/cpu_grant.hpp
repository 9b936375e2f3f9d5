// How much of the machine the operating system lets the process use.
#pragma once

#include <optional>
#include <rwflow/detail/fwd.hpp>
#include <string>
#include <vector>

namespace rwflow::detail {

/// The OS indexes of the CPUs that the calling thread may run on, ascending and never empty.
/// The kernel has already cut this down to `taskset`, the cpuset and the CPUs that are online.
RWFLOW_API std::vector<int> granted_cpus();
/// The same for the thread or process with that id. Empty if the system does not say.
RWFLOW_API std::vector<int> cpus_of_thread(int thread);

/// The tightest CPU quota of the process's cgroup and its ancestors, v1 or v2, in CPUs: 1.5 stands for
/// 150 ms in every 100 ms. A file that is missing or makes no sense sets no quota.
/// `root` is put before every path, so that a test can supply its own /proc and /sys.
std::optional<double> cgroup_cpu_quota(const std::string& root = {});

/// The machine's RAM and swap, or the tightest memory limit of the process's cgroup and its ancestors if that is less.
std::size_t granted_memory_bytes(const std::string& root = {});

}  // namespace rwflow::detail
