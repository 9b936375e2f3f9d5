#include "engine/determinism/journal.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "engine/base/fold.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {
namespace {

constexpr std::size_t max_id_bytes = 48;
constexpr std::size_t max_listed_accesses = 16;

const char* name_of(AccessMode mode) noexcept {
    switch (mode) {
        case AccessMode::read:
            return "read";
        case AccessMode::overwrite:
            return "overwrite";
        case AccessMode::commute:
            return "commute";
        default:
            return "write";
    }
}

// A part counts from the first byte of its buffer, since the addresses of a wrap differ between runs.
std::string describe_use(Use use) {
    std::string text = name_of(use.mode()) + (' ' + use.variable().label());
    if (use.is_partial()) {
        text += ' ' + use.region()->moved_to(use.region()->begin - use.variable().extent().begin).describe();
    }
    return text;
}

std::string list_accesses(const Operation& operation) {
    const auto uses = operation.uses();
    const std::size_t listed = std::min(uses.size(), max_listed_accesses);
    std::string text;
    for (const Use use : uses.first(listed)) {
        text += (text.empty() ? "" : ", ") + describe_use(use);
    }
    return listed == uses.size() ? text : text + " and " + std::to_string(uses.size() - listed) + " more";
}

}  // namespace

Journal::Journal(std::shared_ptr<ScheduleSession> shared)
    : session{std::move(shared)}, engine{session->join()}, prefix_{engine == 1 ? "" : std::to_string(engine) + ':'} {
    session->write("# engine " + std::to_string(engine) + '\n');
}

void Journal::note_push(const Operation& operation, const Operation* pusher) {
    const std::lock_guard guard{mutex_};
    std::string id;
    if (pusher == nullptr) {
        id = prefix_ + std::to_string(++host_.pushes);
        host_.waits = 0;
    } else {
        Actor& parent = actors_[pusher];
        id = parent.id + '.' + std::to_string(++parent.pushes);
    }
    if (id.size() > max_id_bytes) {  // Or a chain of bodies that push each other would need quadratic room.
        std::array<char, 16> digits{};
        char* end = std::to_chars(digits.data(), digits.data() + digits.size(), fold_text(id), 16).ptr;
        id = prefix_ + 'x' + std::string{digits.data(), end};
    }
    actors_[&operation] = {.id = std::move(id)};
}

std::string Journal::id_of(const Operation& operation) const {
    const std::lock_guard guard{mutex_};
    return actors_.at(&operation).id;
}

bool Journal::has_started(const Operation& operation) const {
    const std::lock_guard guard{mutex_};
    return actors_.at(&operation).started;
}

ScheduleEvent Journal::start_of(const Operation& operation) const {
    return {id_of(operation), std::string{operation.name()},
            std::string{operation.file != nullptr ? operation.file : ""} + ':' + std::to_string(operation.line),
            list_accesses(operation),
            std::ranges::any_of(operation.uses(), [](Use use) { return use.has(AccessTag::of_buffer); })};
}

std::optional<ScheduleEvent> Journal::start(const Operation& operation) {
    if (const std::lock_guard guard{mutex_}; std::exchange(actors_.at(&operation).started, true)) {
        return std::nullopt;
    }
    return start_of(operation);
}

ScheduleEvent Journal::after_push() const {
    const std::lock_guard guard{mutex_};
    return {prefix_ + "host" + std::to_string(host_.pushes)};
}

ScheduleEvent Journal::after_wait(const Operation* waiter, std::string what) {
    const std::lock_guard guard{mutex_};
    Actor& actor = waiter != nullptr ? actors_[waiter] : host_;
    const std::string id = waiter != nullptr ? actor.id : prefix_ + "host" + std::to_string(host_.pushes);
    return {.id = id + '+' + std::to_string(++actor.waits), .detail = std::move(what)};
}

void Journal::record(const ScheduleEvent& event) const {
    if (session->records) {
        session->write(format_event(event));
    }
}

void Journal::note(std::string_view text) const { session->write(format_note(text)); }

std::string Journal::end() {
    if (const std::lock_guard guard{mutex_}; std::exchange(ended_, true)) {
        return {};
    }
    session->write("end " + std::to_string(engine) + '\n');
    return session->take_failure();
}

}  // namespace rwflow::detail
