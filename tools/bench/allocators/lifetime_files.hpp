// Reads the files that `rwflow bench --lifetimes` names.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/bench/allocators/events.hpp"

namespace rwflow::bench {

struct Recording {
    std::string name;
    std::vector<Event> events;
};

/// `paths` has commas between its files and folders. A file is a PyTorch execution trace, or a table whose sizes
/// are multiplied by `size_scale`.
/// @throws std::invalid_argument  naming the file and the cause, also if its live blocks would not fit this machine.
std::vector<Recording> read_recordings(const std::string& paths, std::uint64_t size_scale);

}  // namespace rwflow::bench
