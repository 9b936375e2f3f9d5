#include "engine/determinism/session.hpp"

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace rwflow::detail {
namespace {

thread_local const ScheduleSession::Scope* innermost_scope = nullptr;

std::shared_ptr<const Script> load(const std::string& path) {
    try {
        auto script = std::make_shared<const Script>(parse_script(read_script_text(path)));
        if (script->processes > 1) {
            throw std::invalid_argument{"it holds the runs of several processes. Record one alone."};
        }
        return script;
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{std::string{"but that file cannot be replayed: "} + error.what()};
    }
}

}  // namespace

std::string SchedulePlan::text() const {
    switch (kind) {
        case Kind::threaded:
            return "threaded";
        case Kind::serial:
            return "serial";
        case Kind::seed:
            return "seed:" + std::to_string(seed);
        case Kind::swap:
            return "swap:" + held + ',' + until;
        case Kind::unset:
        case Kind::script:
            break;
    }
    return {};
}

SchedulePlan parse_plan(std::string_view text) {
    using Kind = SchedulePlan::Kind;
    const std::string_view value = text.substr(text.find(':') + 1);
    if (text.empty() || text == "threaded" || text == "serial") {
        return {text.empty() ? Kind::unset : text == "serial" ? Kind::serial : Kind::threaded};
    }
    if (text.starts_with("seed:")) {
        std::uint64_t seed = 0;
        const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), seed);
        if (error == std::errc{} && end == value.data() + value.size()) {
            return {Kind::seed, seed};
        }
    } else if (text.starts_with("swap:")) {
        const std::string held{value.substr(0, value.find(','))};
        const std::string until{value.substr(value.find(',') + 1)};
        if (!is_event_id(held) || !is_event_id(until) || !is_start(held) || held == until ||
            engine_of(held) != engine_of(until)) {
            throw std::invalid_argument{"not an operation and another event of its engine, as in swap:3,5."};
        }
        return {.kind = Kind::swap, .held = held, .until = until};
    } else if (text.starts_with("replay:")) {
        return {.kind = Kind::script, .script = load(std::string{value})};
    }
    throw std::invalid_argument{"not a schedule. Give threaded, serial, seed:N, swap:A,B or replay:FILE, or unset it."};
}

ScheduleSession::Scope::Scope(std::shared_ptr<ScheduleSession> session) noexcept
    : session_{std::move(session)}, outer_{std::exchange(innermost_scope, this)} {}

ScheduleSession::Scope::~Scope() { innermost_scope = outer_; }

std::shared_ptr<ScheduleSession> ScheduleSession::Scope::current() noexcept {
    return innermost_scope != nullptr ? innermost_scope->session_ : nullptr;
}

ScheduleSession::Sink ScheduleSession::file_sink(const std::string& path, bool append) {
    std::FILE* const opened = std::fopen(path.c_str(), append ? "ae" : "we");
    if (opened == nullptr) {
        throw std::invalid_argument{std::generic_category().message(errno)};
    }
    const std::shared_ptr<std::FILE> file{opened, [](std::FILE* each) { static_cast<void>(std::fclose(each)); }};
    static_cast<void>(std::setvbuf(opened, nullptr, _IONBF, 0));
    return [file](std::string_view lines) {
        const bool written = std::fwrite(lines.data(), 1, lines.size(), file.get()) == lines.size();
        return written ? std::string{} : std::generic_category().message(errno);
    };
}

void ScheduleSession::write(std::string_view lines) {
    constexpr std::size_t room_for_note_bytes = 256;
    const std::lock_guard guard{mutex_};
    if (sink_ == nullptr) {
        return;
    }
    const std::string first = written_bytes_ == 0 ? std::string{Script::header}.append(lines) : "";
    lines = first.empty() ? lines : first;
    written_bytes_ += lines.size();
    if (written_bytes_ > Script::max_bytes - room_for_note_bytes) {
        failure_ = "it has reached 256 MiB";
        sink_(format_note("the record stops early, since " + failure_));
    } else {
        failure_ = sink_(lines);
    }
    if (!failure_.empty()) {
        sink_ = nullptr;
    }
}

std::string ScheduleSession::take_failure() {
    const std::lock_guard guard{mutex_};
    return std::exchange(failure_, {});
}

}  // namespace rwflow::detail
