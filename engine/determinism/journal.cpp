#include "engine/determinism/journal.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "engine/base/fold.hpp"
#include "engine/determinism/declared.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {
namespace {

constexpr std::size_t max_id_bytes = 48;
constexpr std::uint64_t thread_names = 1000;

// Unlike a `std::thread::id`, it never serves a second thread.
std::uint64_t calling_thread() noexcept {
    static constinit std::atomic<std::uint64_t> count{0};
    static constinit thread_local std::uint64_t number = 0;
    return number != 0 ? number : number = ++count;
}

// A schedule that names no other thread counts the pushes of all threads together.
bool tells_threads_apart(const SchedulePlan& plan) {
    return plan.script == nullptr ||
           std::ranges::any_of(plan.script->events, [](const ScheduleEvent& event) { return is_of_guest(event.id); });
}

}  // namespace

Journal::Journal(std::shared_ptr<ScheduleSession> shared)
    : session{std::move(shared)},
      engine{session->join()},
      prefix_{engine == 1 ? "" : std::to_string(engine) + ':'},
      owner_{tells_threads_apart(session->plan) ? calling_thread() : 0},
      host_{.id = prefix_} {
    session->write("# engine " + std::to_string(engine) + '\n');
}

// Threads come in any order, so each is named after what it does first.
Journal::Actor& Journal::caller(const Operation* first_push) {
    if (owner_ == 0 || owner_ == calling_thread()) {
        return host_;
    }
    Actor& guest = guests_[calling_thread()];
    if (guest.id.empty()) {
        const std::string deed = first_push == nullptr ? ""
                                                       : std::string{first_push->name()} +
                                                             without_numbers(list_accesses(*first_push, false));
        const std::uint64_t name = fold_text(deed) % thread_names;
        guest.id = prefix_ + 't' + std::to_string(name + thread_names * namesakes_[name]++) + '.';
    }
    return guest;
}

std::string Journal::place_of(const Actor& thread) const {
    return prefix_ + "host" + thread.id.substr(prefix_.size()) + std::to_string(thread.pushes);
}

void Journal::note_push(const Operation& operation, const Operation* pusher) {
    const std::lock_guard guard{mutex_};
    std::string id;
    if (pusher == nullptr) {
        Actor& thread = caller(&operation);
        id = thread.id + std::to_string(++thread.pushes);
        thread.waits = 0;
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
            list_accesses(operation, session->plan.kind == SchedulePlan::Kind::serial),
            std::ranges::any_of(operation.uses(), [](Use use) { return use.has(AccessTag::of_buffer); })};
}

std::optional<ScheduleEvent> Journal::start(const Operation& operation) {
    if (const std::lock_guard guard{mutex_}; std::exchange(actors_.at(&operation).started, true)) {
        return std::nullopt;
    }
    return start_of(operation);
}

ScheduleEvent Journal::after_push() {
    const std::lock_guard guard{mutex_};
    return {place_of(caller(nullptr))};
}

ScheduleEvent Journal::after_wait(const Operation* waiter, std::string what) {
    const std::lock_guard guard{mutex_};
    Actor& actor = waiter != nullptr ? actors_[waiter] : caller(nullptr);
    const std::string id = waiter != nullptr ? actor.id : place_of(actor);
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
