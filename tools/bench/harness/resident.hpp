// A driver's resident memory.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

#include "tools/cli/own_use.hpp"

namespace rwflow::bench {

/// A line of /proc/self/status, such as "VmHWM:".
inline std::size_t status_bytes(const std::string& key) {
    if (const auto kibibytes = cli::own_figure("status", key)) {
        return *kibibytes * 1024;
    }
    throw std::runtime_error{"/proc/self/status has no " + key};
}

inline std::size_t resident_bytes() { return status_bytes("VmRSS:"); }
inline std::size_t peak_resident_bytes() { return status_bytes("VmHWM:"); }

}  // namespace rwflow::bench
