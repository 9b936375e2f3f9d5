// The log: stderr through spdlog, or the host's callback. Never stdout, and no global logger.
#pragma once

#include <functional>
#include <rwflow/options.hpp>
#include <string_view>

namespace rwflow::detail {

class Log {
public:
    /// @throws std::invalid_argument  for a bad `RWFLOW_LOG`.
    explicit Log(const Options& options);

    /// Any thread may call this, but with no lock held: the callback may use the engine.
    RWFLOW_API void write(LogLevel level, std::string_view message) const noexcept;
    /// The same log without the host's callback, whose data may have been destroyed when the process exits.
    [[nodiscard]] Log on_stderr() const { return Log{least_level_}; }

private:
    explicit Log(int least_level) noexcept : least_level_{least_level} {}

    std::function<void(LogLevel, std::string_view)> callback_;
    int least_level_;
};

}  // namespace rwflow::detail
