// The schedules that name events: `swap` and `script`.
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "engine/base/tuning.hpp"
#include "engine/determinism/declared.hpp"
#include "engine/determinism/journal.hpp"
#include "engine/determinism/picker.hpp"

namespace rwflow::detail {
namespace {

// Each variable of a list of accesses, and whether it is written. Null if the list is abridged.
std::optional<std::map<std::string, bool>> variables_in(std::string_view accesses) {
    if (accesses.ends_with(" more")) {
        return std::nullopt;
    }
    std::map<std::string, bool> written;
    while (!accesses.empty()) {
        std::string_view access = accesses.substr(0, accesses.find(", "));
        accesses.remove_prefix(std::min(access.size() + 2, accesses.size()));
        access = access.ends_with('"') ? access : access.substr(0, access.rfind(" bytes "));
        written[without_numbers(access.substr(access.find(' ') + 1))] |= !access.starts_with("read ");
    }
    return written;
}

// Version 1 lists a buffer once for each piece that slices had cut it into, and without the bytes.
bool declares_the_same(const ScheduleEvent& actual, const ScheduleEvent& recorded, int version) {
    if (version > 1 || !actual.names_buffers) {
        return without_numbers(actual.detail) == without_numbers(without_addresses(recorded.detail));
    }
    const auto one = variables_in(actual.detail);
    const auto other = variables_in(recorded.detail);
    return !one || !other || *one == *other;
}

std::string with_accesses(const ScheduleEvent& event) {
    return describe_event(event) + ", which declares " +
           (event.detail.empty() ? "nothing" : without_addresses(event.detail));
}

/// Runs what is free in push order, and keeps the rest until the plan frees it.
class PlannedPicker : public Picker {
public:
    explicit PlannedPicker(const Journal& journal) : journal_{journal} {}

    void add(Operation& ready) final {
        std::string id = journal_.id_of(ready);
        if (!diverged() && !journal_.has_started(ready) && holds(id, ready)) {
            held_.emplace(std::move(id), &ready);
        } else {
            free_.emplace(ready.seq, &ready);
        }
    }
    [[nodiscard]] bool empty() const noexcept final { return free_.empty() && held_.empty(); }
    [[nodiscard]] bool has_next() const noexcept final { return !free_.empty(); }
    Operation& take() noexcept final { return *free_.extract(free_.begin()).mapped(); }
    Operation* take_dependency(const Operation& step) noexcept final {
        auto entry = free_.rbegin();
        for (std::size_t count = 0; count < tuning::help_candidates && entry != free_.rend(); ++count, ++entry) {
            if (leads_to(*entry->second, step)) {
                return free_.extract(entry->first).mapped();
            }
        }
        return nullptr;
    }
    void note_stall() final {
        if (!has_next() && !empty()) {
            depart(expectation() + ", but the program waits outside the engine");
        }
    }

protected:
    virtual bool holds(const std::string& id, const Operation& ready) = 0;
    [[nodiscard]] virtual std::string expectation() const = 0;

    [[nodiscard]] const Journal& journal() const noexcept { return journal_; }
    void release(const std::string& id) {
        if (const auto entry = held_.extract(id)) {
            free_.emplace(entry.mapped()->seq, entry.mapped());
        }
    }
    void release_all() {
        for (const auto& [id, operation] : std::exchange(held_, {})) {
            free_.emplace(operation->seq, operation);
        }
    }
    void depart(std::string where) {
        diverge(std::move(where));
        release_all();
    }
    /// For a message: the earliest operation that could run in place of what the plan wants.
    [[nodiscard]] std::string alternative() const {
        const Operation* first = nullptr;
        for (const auto& [id, operation] : held_) {
            first = first == nullptr || operation->seq < first->seq ? operation : first;
        }
        return first == nullptr ? "" : ". The first that is ready is " + with_accesses(journal_.start_of(*first));
    }

private:
    const Journal& journal_;
    std::map<std::uint64_t, Operation*> free_;  // By `seq`.
    std::unordered_map<std::string, Operation*> held_;
};

class SwapPicker final : public PlannedPicker {
public:
    explicit SwapPicker(const Journal& journal)
        : PlannedPicker{journal}, plan_{journal.session->plan}, mine_{engine_of(plan_.held) == journal.engine} {}

    bool lets_host_go_on(Executor::Call /*call*/, const std::string& /*event*/) noexcept override {
        return !has_next();
    }
    void note_event(const ScheduleEvent& event) override {
        seen_held_ |= event.id == plan_.held;
        if (event.id == plan_.until) {
            seen_until_ = true;
            release_all();
        }
    }
    [[nodiscard]] bool spans_threads() const noexcept override {
        return !diverged() && (is_of_guest(plan_.held) || is_of_guest(plan_.until));
    }
    void give_up() override { depart(expectation() + ", but the program cannot get there without it"); }
    void note_end() override {
        if (mine_ && !seen_held_) {
            depart(expectation() + ", but the program has no such operation");
        }
    }

private:
    bool holds(const std::string& id, const Operation& /*ready*/) override { return !seen_until_ && id == plan_.held; }
    [[nodiscard]] std::string expectation() const override {
        return "it holds operation " + plan_.held + " back until after " + describe_event({plan_.until});
    }

    const SchedulePlan& plan_;
    const bool mine_;
    bool seen_held_ = false;
    bool seen_until_ = false;
};

class ScriptPicker final : public PlannedPicker {
public:
    explicit ScriptPicker(const Journal& journal)
        : PlannedPicker{journal}, version_{journal.session->plan.script->version} {
        const Script& script = *journal.session->plan.script;
        for (const ScheduleEvent& event : script.events) {
            // Several pushing threads can record one event twice.
            if (engine_of(event.id) == journal.engine && places_.emplace(event.id, events_.size()).second) {
                events_.push_back(&event);
            }
        }
        std::size_t last_host_event = 0;
        for (std::size_t index = 0; index < events_.size(); ++index) {
            const std::string& id = events_[index]->id;
            has_guests_ |= is_of_guest(id);
            if (is_host_event(id)) {
                last_host_event = index;
            } else if (const auto start = is_after_wait(id) ? places_.find(operation_of(id)) : places_.end();
                       start != places_.end() && start->second < last_host_event) {
                outlasting_.insert(start->second);
            }
        }
        complete_ = script.ended.contains(journal.engine) || (events_.empty() && !script.ended.empty());
    }

    bool lets_host_go_on(Executor::Call call, const std::string& event) noexcept override {
        if (!following()) {
            return !has_next();
        }
        return call == Executor::Call::wait ? lets_body_go_on(event) : event == next().id;
    }
    // A wait that the schedule lacks may have timed out when it was recorded.
    [[nodiscard]] bool lets_body_go_on(const std::string& event) const noexcept override {
        const auto place = places_.find(event);
        return !following() || place == places_.end() || place->second <= cursor_;
    }

    [[nodiscard]] bool spans_threads() const noexcept override { return has_guests_ && following(); }
    [[nodiscard]] bool next_outlasts_call() const override { return following() && outlasting_.contains(cursor_); }

    void note_event(const ScheduleEvent& event) override {
        if (!following() || (is_after_wait(event.id) && !places_.contains(event.id))) {
            return;
        }
        if (event.id != next().id) {
            depart(expectation() + ", but the program goes on with " + describe_event(event));
        } else if (is_start(event.id) && !next().location.empty() &&
                   (event.name != next().name || !declares_the_same(event, next(), version_))) {
            depart(place() + " is " + with_accesses(next()) + ", but the program has " + with_accesses(event));
        } else if (++cursor_ == events_.size()) {
            release_all();
        } else {
            release(next().id);
        }
    }
    void give_up() override {
        const char* cause = is_start(next().id) ? ", which has not been pushed, or must wait for another"
                                                : ", but that thread is not there";
        depart(expectation() + cause + alternative());
    }
    void note_end() override {
        if (following()) {
            depart(expectation() + ", but the engine has ended");
        }
    }

private:
    [[nodiscard]] bool following() const noexcept { return !diverged() && cursor_ < events_.size(); }
    [[nodiscard]] const ScheduleEvent& next() const noexcept { return *events_[cursor_]; }
    [[nodiscard]] std::string place() const {
        return "event " + std::to_string(cursor_ + 1) + " of " + std::to_string(events_.size());
    }
    [[nodiscard]] std::string expectation() const override { return place() + " is " + describe_event(next()); }

    bool holds(const std::string& id, const Operation& ready) override {
        if (complete_ && !places_.contains(id)) {
            depart("after " + std::to_string(cursor_) + " of its " + std::to_string(events_.size()) +
                   " events the program has " + describe_event(journal().start_of(ready)) + ", which it lacks");
        }
        return following() && id != next().id;
    }

    const int version_;
    std::vector<const ScheduleEvent*> events_;
    std::unordered_map<std::string_view, std::size_t> places_;
    std::set<std::size_t> outlasting_;  // The places of bodies that wait across an event of the host.
    std::size_t cursor_ = 0;
    bool complete_ = false;
    bool has_guests_ = false;
};

}  // namespace

std::unique_ptr<Picker> make_planned_picker(const Journal& journal) {
    if (journal.session->plan.kind == SchedulePlan::Kind::swap) {
        return std::make_unique<SwapPicker>(journal);
    }
    return std::make_unique<ScriptPicker>(journal);
}

}  // namespace rwflow::detail
