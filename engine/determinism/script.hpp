// A schedule as a list of events, and its file format. docs/reference/determinism.md describes both.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/schedule_event.hpp"

namespace rwflow::detail {

[[nodiscard]] bool is_event_id(std::string_view text) noexcept;
[[nodiscard]] int engine_of(std::string_view id) noexcept;
[[nodiscard]] bool is_host_event(std::string_view id) noexcept;
/// Whether the event is of another thread than the one that made the engine, or of an operation that it has pushed.
[[nodiscard]] bool is_of_guest(std::string_view id) noexcept;
[[nodiscard]] bool is_after_wait(std::string_view id) noexcept;
[[nodiscard]] inline bool is_start(std::string_view id) noexcept { return !is_host_event(id) && !is_after_wait(id); }
/// The operation whose body or push the event belongs to.
[[nodiscard]] std::string operation_of(std::string_view id);
/// `operation 3 "name" (file:line)`, for messages.
[[nodiscard]] std::string describe_event(const ScheduleEvent& event);

struct Script {
    static constexpr std::string_view header = "rwflow-schedule 2\n";
    static constexpr std::size_t max_bytes = std::size_t{256} << 20;

    std::vector<ScheduleEvent> events;
    std::set<int> ended;  // The engines whose events are all there.
    int processes = 0;
    int version = 2;
};

[[nodiscard]] std::string format_event(const ScheduleEvent& event);
[[nodiscard]] std::string format_note(std::string_view note);
[[nodiscard]] std::string format_script(const Script& script);

/// @throws std::invalid_argument  with the line and the fault.
[[nodiscard]] Script parse_script(std::string_view text);
/// The notes of a record, without the cost of parsing it.
[[nodiscard]] std::vector<std::string> notes_in(std::string_view text);

/// @throws std::invalid_argument  with the cause alone, also for a file that is longer than a record can be.
[[nodiscard]] std::string read_script_text(const std::string& path);

}  // namespace rwflow::detail
