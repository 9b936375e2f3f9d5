// Which file an engine's trace goes to. No engine overwrites that of another in the same run.
#pragma once

#include <optional>
#include <rwflow/options.hpp>
#include <string>
#include <system_error>

#include "engine/base/output_file.hpp"

namespace rwflow::detail::trace {

class Destination {
public:
    explicit Destination(const Options& options);

    [[nodiscard]] bool empty() const noexcept { return path_.empty(); }
    /// Returns the path that it has opened.
    /// @throws std::invalid_argument  naming the option or variable.
    std::string open(os::OutputFile& file) const;
    [[noreturn]] void refuse(const std::system_error& error) const;

private:
    std::string path_;
    bool from_environment_;
};

/// What an MPI launcher has told this process.
std::optional<std::uint64_t> launcher_rank();

}  // namespace rwflow::detail::trace
