// What the engines of one run share: the schedule that they are to follow, and the record that they write.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "engine/determinism/script.hpp"

namespace rwflow::detail {

/// A value of `RWFLOW_SCHEDULE`.
struct SchedulePlan {
    /// A `script` is a recorded schedule, which the setting `replay:FILE` names.
    enum class Kind : std::uint8_t { unset, threaded, serial, seed, swap, script };

    Kind kind = Kind::unset;
    std::uint64_t seed = 0;
    std::string held{};  // For `swap`: this operation starts only after the event `until`.
    std::string until{};
    std::shared_ptr<const Script> script{};

    [[nodiscard]] bool names_events() const noexcept { return kind == Kind::swap || kind == Kind::script; }
    /// For any kind but `script`.
    [[nodiscard]] std::string text() const;
};

/// @throws std::invalid_argument  with what follows `NAME is "TEXT", ` in a message.
[[nodiscard]] SchedulePlan parse_plan(std::string_view text);

class ScheduleSession {
public:
    /// Takes whole lines, one call at a time. Returns why it could not, or nothing.
    using Sink = std::function<std::string(std::string_view)>;

    /// Makes a session apply to the engines that this thread makes, in place of the environment.
    class Scope {
    public:
        explicit Scope(std::shared_ptr<ScheduleSession> session) noexcept;
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;
        ~Scope();

        [[nodiscard]] static std::shared_ptr<ScheduleSession> current() noexcept;

    private:
        std::shared_ptr<ScheduleSession> session_;
        const Scope* outer_;
    };

    /// A file that is written line by line, so that a crash loses nothing.
    /// @throws std::invalid_argument  with the cause alone.
    [[nodiscard]] static Sink file_sink(const std::string& path, bool append);

    /// `silent`: a divergence is expected, and not logged.
    ScheduleSession(SchedulePlan chosen, Sink sink, bool silent = false)
        : plan{std::move(chosen)}, quiet{silent}, records{sink != nullptr}, sink_{std::move(sink)} {}

    /// The number of a new engine, from 1.
    int join() noexcept { return ++engines_; }
    void write(std::string_view lines);
    /// Why the record stopped early, once.
    [[nodiscard]] std::string take_failure();

    const SchedulePlan plan;
    const bool quiet;
    const bool records;

private:
    std::atomic<int> engines_{0};
    std::mutex mutex_;  // Guards all below. A leaf.
    Sink sink_;
    std::size_t written_bytes_ = 0;
    std::string failure_;
};

}  // namespace rwflow::detail
