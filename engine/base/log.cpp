#include "engine/base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <memory>

#include "engine/base/settings.hpp"

namespace rwflow::detail {

Log::Log(const Options& options) : callback_{options.log}, least_level_{least_log_level()} {}

void Log::write(LogLevel level, std::string_view message) const noexcept {
    if (static_cast<int>(level) < least_level_) {
        return;
    }
    try {
        if (callback_) {
            callback_(level, message);
            return;
        }
        // Messages are rare. A logger for each needs no lock, which a fork could leave held.
        constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
        spdlog::logger logger{"rwflow", std::make_shared<spdlog::sinks::stderr_sink_st>()};
        logger.set_pattern("%n: %l: %v", spdlog::pattern_time_type::utc);
        logger.set_level(spdlog::level::debug);
        logger.log(levels[static_cast<std::size_t>(level)], spdlog::string_view_t{message.data(), message.size()});
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it.
    }
}

}  // namespace rwflow::detail
