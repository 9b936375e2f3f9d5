// A driver's resident memory. getrusage would not do: its peak starts from that of the parent process.
#pragma once

#include <cstddef>
#include <fstream>
#include <stdexcept>
#include <string>

namespace rwflow::bench {

/// A line of /proc/self/status, such as "VmHWM:".
inline std::size_t status_bytes(const std::string& key) {
    std::ifstream status{"/proc/self/status"};
    for (std::string word; status >> word;) {
        if (std::size_t kibibytes = 0; word == key && status >> kibibytes) {
            return kibibytes * 1024;
        }
    }
    throw std::runtime_error{"/proc/self/status has no " + key};
}

inline std::size_t resident_bytes() { return status_bytes("VmRSS:"); }
inline std::size_t peak_resident_bytes() { return status_bytes("VmHWM:"); }

}  // namespace rwflow::bench
