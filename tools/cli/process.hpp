// Starts other programs, and gives them a folder to work in.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "tools/cli/descriptor.hpp"

namespace rwflow::cli {

struct ChildProcess {
    /// The program, which is looked for in PATH unless it has a slash, and its arguments.
    std::vector<std::string> words;
    /// Entries such as "NAME=value". The rest of the environment is ours.
    std::vector<std::string> environment{};
    /// The descriptors that become its standard streams.
    int input = STDIN_FILENO;
    int output = STDOUT_FILENO;
    int errors = STDERR_FILENO;
    /// It gets no signal from the terminal, and its number also names the group of all that it starts.
    bool own_session = false;
};

/// The program is missing or cannot be executed.
class CannotExecute : public std::system_error {
public:
    using std::system_error::system_error;
};

/// The child is killed when the calling thread ends, and dumps no core.
/// @throws CannotExecute, or `std::system_error` if there can be no further process.
pid_t start_process(ChildProcess child);

/// Waits for its end, and returns the status of `waitpid`.
int reap(pid_t child) noexcept;

/// A new temporary folder, which is removed with all that it holds.
class ScratchFolder {
public:
    /// @throws std::system_error
    explicit ScratchFolder(std::string_view command_name);
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder();

    /// Absolute.
    [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

private:
    std::filesystem::path path_;
};

}  // namespace rwflow::cli
