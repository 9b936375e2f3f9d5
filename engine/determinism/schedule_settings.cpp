#include "engine/determinism/schedule_settings.hpp"

#include <mutex>
#include <stdexcept>

#include "engine/base/lasting.hpp"
#include "engine/base/process.hpp"
#include "engine/base/settings.hpp"
#include "engine/base/text.hpp"
#include "engine/base/tuning.hpp"

namespace rwflow::detail {
namespace {

SchedulePlan read_plan() {
    const auto text = setting_in_environment("RWFLOW_SCHEDULE");
    try {
        return parse_plan(text);
    } catch (const std::invalid_argument& error) {
        refuse_setting("RWFLOW_SCHEDULE", quote(text), error.what());
    }
}

ScheduleSession::Sink open_record(bool forked) {
    constexpr std::string_view prefix = "append:";
    const auto text = setting_in_environment("RWFLOW_RECORD");
    const bool append = text.starts_with(prefix);
    try {
        const std::string path{text.substr(append ? prefix.size() : 0)};
        return text.empty() ? nullptr : ScheduleSession::file_sink(path, append || forked);
    } catch (const std::invalid_argument& error) {
        refuse_setting("RWFLOW_RECORD", quote(text), std::string{"but that file cannot be written: "} + error.what());
    }
}

struct SharedSession {
    std::mutex mutex;
    std::string settings;
    int process = 0;
    std::shared_ptr<ScheduleSession> session;
};

SharedSession& shared_session() {
    static Lasting<SharedSession> shared;
    return shared.get();
}

// Closes the record at `dlclose`. The priority puts it after the destructors of static objects, which may make engines.
[[gnu::destructor(101)]] void drop_shared_session() {
    SharedSession& shared = shared_session();
    if (const std::unique_lock lock{shared.mutex, std::try_to_lock}) {
        shared.session.reset();
        std::string{}.swap(shared.settings);
    }
}

}  // namespace

Options resolve_schedule(Options options) {
    using Kind = SchedulePlan::Kind;
    const auto session = schedule_session();
    const SchedulePlan plan = session != nullptr ? session->plan : read_plan();
    if (plan.kind == Kind::seed) {
        options.schedule = Schedule::seeded;
        options.seed = plan.seed;
    } else if (plan.kind != Kind::unset) {
        options.schedule = plan.kind == Kind::threaded ? Schedule::threaded : Schedule::serial;
    }
    // The limits are soft (rule 13): a slow operation would raise them as well.
    if (plan.names_events()) {
        options.max_pending_ops = options.max_pending_bytes = SIZE_MAX;
    } else if (options.schedule == Schedule::seeded && options.max_pending_ops == Options{}.max_pending_ops) {
        options.max_pending_ops = tuning::seeded_pending_ops;
    }
    return options;
}

// The engines of a process are numbered in one file, so they must share this.
std::shared_ptr<ScheduleSession> schedule_session() {
    const std::string_view schedule = setting_in_environment("RWFLOW_SCHEDULE");
    const std::string_view record = setting_in_environment("RWFLOW_RECORD");
    auto scoped = ScheduleSession::Scope::current();
    if (scoped != nullptr || (record.empty() && !schedule.starts_with("swap:") && !schedule.starts_with("replay:"))) {
        return scoped;
    }
    SharedSession& shared = shared_session();
    const std::string settings = std::string{schedule}.append(1, '\0').append(record);
    const std::lock_guard guard{shared.mutex};
    if (shared.settings != settings || shared.process != os::process_id()) {
        SchedulePlan plan = read_plan();  // First: both may name one file.
        shared.session = std::make_shared<ScheduleSession>(std::move(plan), open_record(shared.settings == settings));
        shared.settings = settings;
        shared.process = os::process_id();
    }
    return shared.session;
}

}  // namespace rwflow::detail
