// Gives each run the same stdin.
#pragma once

#include <poll.h>

#include <string>

#include "tools/cli/descriptor.hpp"

namespace rwflow::cli {

/// A file is rewound, and a terminal counts as empty. A pipe is read only as fast as a program takes it, so one
/// that never ends or never speaks holds nothing up; what it has given is kept for the later runs.
class SharedInput {
public:
    static constexpr std::size_t max_bytes = std::size_t{256} << 20;

    SharedInput();

    /// The stdin of a new run.
    Descriptor begin();
    /// What to poll for before calling `feed`.
    [[nodiscard]] pollfd wanted() const noexcept;
    /// @throws std::invalid_argument  if the program takes more than can be kept.
    void feed();

private:
    void close_at_end();

    off_t file_offset_ = -1;
    bool ended_ = true;
    std::string kept_;
    std::size_t given_bytes_ = 0;
    Descriptor to_program_;
};

}  // namespace rwflow::cli
