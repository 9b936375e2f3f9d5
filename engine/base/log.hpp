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

private:
    std::function<void(LogLevel, std::string_view)> callback_;
    int least_level_;
};

}  // namespace rwflow::detail
