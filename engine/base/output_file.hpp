// A file that one writer has to itself, and what tells this process from others that would write the same one.
#pragma once

#include <csignal>
#include <string>
#include <string_view>

namespace rwflow::detail::os {

/// A write to a closed pipe, or past the limit on file sizes, sends its thread a signal that would end the process.
/// While one of these lives, its thread only gets the error.
class WriteSignalsHeld {
public:
    WriteSignalsHeld() noexcept;
    WriteSignalsHeld(const WriteSignalsHeld&) = delete;
    WriteSignalsHeld& operator=(const WriteSignalsHeld&) = delete;
    ~WriteSignalsHeld();

    /// Call it with the `errno` of each write that fails, to drop the signal that came with it.
    void discard_for(int error) const noexcept;

private:
    sigset_t fatal_{};
    sigset_t former_{};
};

class OutputFile {
public:
    OutputFile() = default;
    OutputFile(const OutputFile&) = delete;
    OutputFile& operator=(const OutputFile&) = delete;
    ~OutputFile() { close(); }

    /// Creates or empties it. Returns false, and leaves it alone, if another `OutputFile` of any process has it open.
    /// @throws std::system_error
    bool open(const std::string& path);
    /// @throws std::system_error
    void append(std::string_view bytes) const;
    void close() noexcept;

private:
    int descriptor_ = -1;
};

std::string program_name();
/// Whether this process was forked, and has not called `exec` since.
bool is_forked_copy();

}  // namespace rwflow::detail::os
