// Finds and runs the drivers: the small programs in which `rwflow bench` measures.
#pragma once

#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace rwflow::bench {

/// A driver could not start, failed, crashed or hung.
class DriverError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

struct Driver {
    std::filesystem::path program;
    /// Entries such as "NAME=value", for variables that the user has not set.
    std::vector<std::string> default_environment{};
    /// After so long it is killed.
    int timeout_seconds = 0;

    /// Runs the program, and returns the rest of the line of its output that starts with "result ".
    /// @throws DriverError
    [[nodiscard]] std::string ask(std::vector<std::string> arguments) const;
};

/// Looks where the build tree keeps the drivers, and where an installation does, relative to this program.
std::optional<std::filesystem::path> find_driver(std::string_view name);

}  // namespace rwflow::bench
