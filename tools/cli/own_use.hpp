// What Linux says that this process has used. getrusage would not do: its peak starts from that of the parent process.
#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>

namespace rwflow::cli {

/// The number after `key` in a file of /proc/self, such as "VmHWM:" in "status". Some kernels have no "io".
inline std::optional<std::uint64_t> own_figure(const std::string& file, const std::string& key) {
    std::ifstream words{"/proc/self/" + file};
    for (std::string word; words >> word;) {
        if (std::uint64_t number = 0; word == key && words >> number) {
            return number;
        }
    }
    return std::nullopt;
}

}  // namespace rwflow::cli
