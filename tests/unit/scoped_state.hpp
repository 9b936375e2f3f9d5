// Changes to the test process that undo themselves.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/catch.hpp"

namespace rwflow::test {

class ScopedVariable {
public:
    /// A null `value` unsets it.
    ScopedVariable(const char* name, const char* value) : name_{name} {
        if (const char* before = std::getenv(name)) {
            before_ = before;
        }
        set(value);
    }
    ScopedVariable(const ScopedVariable&) = delete;
    ~ScopedVariable() { set(before_ ? before_->c_str() : nullptr); }

private:
    void set(const char* value) { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

    const char* name_;
    std::optional<std::string> before_;
};

/// What `taskset` does, for the calling thread.
class ScopedAffinity {
public:
    explicit ScopedAffinity(int cpu) {
        REQUIRE(sched_getaffinity(0, sizeof before_, &before_) == 0);
        cpu_set_t only{};
        CPU_SET(cpu, &only);
        REQUIRE(sched_setaffinity(0, sizeof only, &only) == 0);
    }
    ScopedAffinity(const ScopedAffinity&) = delete;
    ~ScopedAffinity() { sched_setaffinity(0, sizeof before_, &before_); }

private:
    cpu_set_t before_{};
};

class ScratchFolder {
public:
    ScratchFolder() : path_{std::filesystem::temp_directory_path() / "rwflow-test-XXXXXX"} {
        REQUIRE(mkdtemp(path_.data()) != nullptr);
    }
    ScratchFolder(const ScratchFolder&) = delete;
    ~ScratchFolder() { std::filesystem::remove_all(path_); }

    [[nodiscard]] const std::string& path() const noexcept { return path_; }

    /// `name` starts with a slash. Makes the folders on the way.
    void write(const std::string& name, const std::string& text) const {
        const std::filesystem::path file = path_ + name;
        std::filesystem::create_directories(file.parent_path());
        std::ofstream{file} << text;
    }

private:
    std::string path_;
};

}  // namespace rwflow::test
