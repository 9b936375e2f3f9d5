// The directory in which one run of a program spills and keeps its files, and what the run leaves behind.
#pragma once

#include <filesystem>
#include <string>

namespace rwflow::stress {

class Scratch {
public:
    /// Makes a new directory in `parent`, or if that is empty, in the system's temporary directory.
    /// @throws std::invalid_argument  if it cannot.
    explicit Scratch(const std::string& parent);
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch();

    [[nodiscard]] std::string path() const { return path_.string(); }
    /// Whether the directory has an entry, or the process still has a file of it open.
    [[nodiscard]] bool has_leftovers() const;

private:
    std::filesystem::path path_;
};

}  // namespace rwflow::stress
