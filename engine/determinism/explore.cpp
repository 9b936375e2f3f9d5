// The search, over a function in this process.
#include <stdexcept>
#include <utility>

#include "engine/base/text.hpp"
#include "engine/determinism/search.hpp"

namespace rwflow {
namespace {

using detail::ScheduleSession;

detail::Trial call(const std::function<std::string()>& program, const detail::SchedulePlan& plan) {
    struct Record {
        std::mutex mutex;
        std::string text;
    };
    const auto record = std::make_shared<Record>();  // An engine that outlives the call still writes to it.
    const auto sink = [record](std::string_view lines) {
        const std::lock_guard guard{record->mutex};
        record->text += lines;
        return std::string{};
    };
    detail::Trial trial;
    const ScheduleSession::Scope scope{std::make_shared<ScheduleSession>(plan, sink, true)};
    try {
        trial.output.append(program());
        trial.status = "returns";
    } catch (...) {
        trial.status = "throws \"" + detail::describe(std::current_exception()) + '"';
        trial.failed = true;
    }
    const std::lock_guard guard{record->mutex};
    trial.record = std::exchange(record->text, {});
    return trial;
}

}  // namespace

Exploration explore(const std::function<std::string()>& program, const ExploreOptions& options) {
    return detail::search_schedules(
        {[&](const detail::SchedulePlan& plan) { return call(program, plan); },
         [](const std::string& schedule) { return "rwflow::run_under(" + detail::quote(schedule) + ", program)"; }},
        options);
}

std::string run_under(std::string_view schedule, const std::function<std::string()>& program) {
    detail::SchedulePlan plan;
    try {
        plan = detail::parse_plan(schedule);
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{"cannot run the program: the schedule is " + detail::quote(schedule) + ", " +
                                    error.what()};
    }
    const ScheduleSession::Scope scope{std::make_shared<ScheduleSession>(std::move(plan), nullptr)};
    return program();
}

}  // namespace rwflow
