#include "engine/base/cpu_grant.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <numeric>
#include <sstream>
#include <string_view>

#include "engine/base/pages.hpp"

namespace rwflow::detail {
namespace {

enum class CgroupVersion : std::uint8_t { v1, v2 };

struct Mount {
    std::string top;    // The cgroup that is seen at the mount point. Empty for the root.
    std::string point;  // Without a final slash.
};

bool list_has(const std::string& comma_separated, const std::string& item) {
    return (',' + comma_separated + ',').find(',' + item + ',') != std::string::npos;
}

std::string without_final_slash(std::string path) {
    if (path.ends_with('/')) {
        path.pop_back();
    }
    return path;
}

// mountinfo writes a space, tab, newline or backslash as a backslash and three octal digits.
std::string unescaped(std::string_view field) {
    std::string text;
    for (std::size_t i = 0; i < field.size(); ++i) {
        const std::string_view digits = field.substr(i + 1, 3);
        if (field[i] == '\\' && digits.size() == 3 && digits.find_first_not_of("01234567") == std::string_view::npos) {
            text += static_cast<char>(std::stoi(std::string{digits}, nullptr, 8));
            i += 3;
        } else {
            text += field[i];
        }
    }
    return text;
}

// Lines of /proc/self/cgroup read "4:cpu,cpuacct:/path" (v1) or "0::/path" (v2).
std::optional<std::string> own_cgroup(const std::string& root, CgroupVersion version, const char* controller) {
    std::ifstream file{root + "/proc/self/cgroup"};
    for (std::string line; std::getline(file, line);) {
        std::istringstream fields{line};
        std::string hierarchy;
        std::string controllers;
        std::string path;
        std::getline(std::getline(std::getline(fields, hierarchy, ':'), controllers, ':'), path);
        if (path.starts_with('/') &&
            (version == CgroupVersion::v2 ? hierarchy == "0" : list_has(controllers, controller))) {
            return without_final_slash(path);
        }
    }
    return std::nullopt;
}

// Lines of mountinfo read "ID PARENT DEVICE TOP POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS".
std::vector<Mount> cgroup_mounts(const std::string& root, CgroupVersion version, const char* controller) {
    std::vector<Mount> mounts;
    std::ifstream file{root + "/proc/self/mountinfo"};
    for (std::string line; std::getline(file, line);) {
        const std::size_t type = line.find(version == CgroupVersion::v2 ? " - cgroup2 " : " - cgroup ");
        if (type == std::string::npos ||
            (version == CgroupVersion::v1 && !list_has(line.substr(line.rfind(' ') + 1), controller))) {
            continue;
        }
        std::istringstream fields{line};
        std::string skipped;
        std::string top;
        std::string point;
        fields >> skipped >> skipped >> skipped >> top >> point;
        mounts.push_back({without_final_slash(unescaped(top)), without_final_slash(unescaped(point))});
    }
    return mounts;
}

std::optional<double> quota_in(const std::string& directory, CgroupVersion version) {
    std::int64_t quota_us = 0;  // Stays 0 for v2's "max"; v1 writes -1.
    std::int64_t period_us = 0;
    if (version == CgroupVersion::v2) {
        std::ifstream{directory + "/cpu.max"} >> quota_us >> period_us;
    } else {
        std::ifstream{directory + "/cpu.cfs_quota_us"} >> quota_us;
        std::ifstream{directory + "/cpu.cfs_period_us"} >> period_us;
    }
    if (quota_us <= 0 || period_us <= 0) {
        return std::nullopt;
    }
    return static_cast<double>(quota_us) / static_cast<double>(period_us);
}

// The path of `cgroup` below the mount point. A container without a cgroup namespace mounts its own
// cgroup and still sees the host's name for it; with a namespace, both are "/". A cgroup outside the
// mount, or outside the namespace ("/../x"), cannot be seen, and the mount's quota is not its own.
std::optional<std::string> path_below(const Mount& mount, const std::string& cgroup) {
    if (!(cgroup + '/').starts_with(mount.top + '/')) {
        return std::nullopt;
    }
    std::string path = cgroup.substr(mount.top.size());
    if ((path + '/').starts_with("/../")) {
        return std::nullopt;
    }
    return path;
}

// The folders of the process's cgroup and of its ancestors.
std::vector<std::string> cgroup_folders(const std::string& root, CgroupVersion version, const char* controller) {
    std::vector<std::string> folders;
    const std::optional<std::string> cgroup = own_cgroup(root, version, controller);
    if (!cgroup) {
        return folders;
    }
    for (const Mount& mount : cgroup_mounts(root, version, controller)) {
        const std::optional<std::string> below = path_below(mount, *cgroup);
        if (!below) {
            continue;
        }
        const std::string top = root + mount.point;
        for (std::string directory = top + *below;; directory.erase(directory.rfind('/'))) {
            folders.push_back(directory);
            if (directory.size() <= top.size()) {
                break;
            }
        }
    }
    return folders;
}

void add_quotas(const std::string& root, CgroupVersion version, std::vector<double>& quotas) {
    for (const std::string& folder : cgroup_folders(root, version, "cpu")) {
        if (const std::optional<double> quota = quota_in(folder, version)) {
            quotas.push_back(*quota);
        }
    }
}

}  // namespace

std::vector<int> cpus_of_thread(int thread) {
    std::vector<int> cpus;
    // The kernel refuses a mask that is smaller than its own, and one cpu_set_t holds only 1,024 CPUs.
    for (std::size_t sets = 1; sets <= 1024; sets *= 2) {
        std::vector<cpu_set_t> mask(sets);
        const std::size_t mask_bytes = sets * sizeof(cpu_set_t);
        if (sched_getaffinity(thread, mask_bytes, mask.data()) == 0) {
            for (std::size_t cpu = 0; cpu < sets * CPU_SETSIZE; ++cpu) {
                if (CPU_ISSET_S(cpu, mask_bytes, mask.data())) {
                    cpus.push_back(static_cast<int>(cpu));
                }
            }
            break;
        }
        if (errno != EINVAL) {
            break;
        }
    }
    return cpus;
}

std::vector<int> granted_cpus() {
    std::vector<int> cpus = cpus_of_thread(0);
    if (cpus.empty()) {  // A sandbox forbids the call.
        cpus.resize(static_cast<std::size_t>(std::max(1L, sysconf(_SC_NPROCESSORS_ONLN))));
        std::iota(cpus.begin(), cpus.end(), 0);
    }
    return cpus;
}

std::optional<double> cgroup_cpu_quota(const std::string& root) {
    std::vector<double> quotas;
    add_quotas(root, CgroupVersion::v1, quotas);
    add_quotas(root, CgroupVersion::v2, quotas);
    if (quotas.empty()) {
        return std::nullopt;
    }
    return *std::min_element(quotas.begin(), quotas.end());
}

std::size_t granted_memory_bytes(const std::string& root) {
    std::size_t least_bytes = os::machine_memory_bytes();
    for (const CgroupVersion version : {CgroupVersion::v1, CgroupVersion::v2}) {
        for (const std::string& folder : cgroup_folders(root, version, "memory")) {
            std::size_t limit_bytes = 0;  // Stays 0 for v2's "max".
            std::ifstream{folder + (version == CgroupVersion::v2 ? "/memory.max" : "/memory.limit_in_bytes")} >>
                limit_bytes;
            least_bytes = limit_bytes > 0 ? std::min(least_bytes, limit_bytes) : least_bytes;
        }
    }
    return least_bytes;
}

}  // namespace rwflow::detail
