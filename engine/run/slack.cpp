#include "engine/run/slack.hpp"

#include <algorithm>
#include <utility>

#include "engine/base/tuning.hpp"

namespace rwflow::detail {
namespace {

constexpr unsigned max_doublings = 62;

std::uint64_t raised_limit(std::uint64_t limit, unsigned doublings, std::uint64_t creep) noexcept {
    return limit > Slack::unlimited >> doublings ? Slack::unlimited
                                                 : std::min((limit << doublings) + creep, Slack::unlimited);
}

std::uint64_t multiple_of(std::uint64_t limit, double times) noexcept {
    return static_cast<std::uint64_t>(
        std::min(static_cast<double>(limit) * times, static_cast<double>(Slack::unlimited)));
}

}  // namespace

std::uint64_t Slack::limit_ops() const noexcept {
    return raised_limit(options_.max_pending_ops, raise_.doublings, raise_.ops);
}

std::uint64_t Slack::limit_bytes() const noexcept {
    return raised_limit(options_.max_pending_bytes, raise_.doublings, raise_.bytes);
}

void Slack::note_ended(std::uint64_t count) noexcept {
    if (std::exchange(ended_, count) != count) {
        raise_.bytes = 0;
        raise_.seemed_idle = false;
        raise_.quiet_since = never;
    }
}

bool Slack::is_stalled(Clock::time_point now) const noexcept {
    return std::chrono::duration<double>{now - raise_.quiet_since} >= options_.stall_interval;
}

bool Slack::note_refusal(Clock::time_point now) noexcept {
    raise_.quiet_since = std::min(raise_.quiet_since, now);
    return now >= raise_.next_survey && (is_stalled(now) || raises_ops());
}

void Slack::adjust(Clock::time_point now, const Survey& survey) noexcept {
    raise_.next_survey = now + std::min(options_.stall_interval, tuning::longest_survey_period);
    const bool moved = survey.pending_to_horizon < raise_.pending_to_horizon;
    if (moved || raise_.pending_to_horizon == 0) {
        raise_.doublings = moved && survey.body_runs ? 0 : raise_.doublings;
        raise_.ops = 0;
        raise_.out_of_patience = false;
        raise_.stuck_since = raise_.quiet_since;
        raise_.horizon = survey.last_seq;
        raise_.pending_to_horizon = survey.pending;
    }
    if (!is_stalled(now)) {
        return;
    }
    if (survey.body_runs) {
        raise_.seemed_idle = false;
        creep(now);
    } else if (!std::exchange(raise_.seemed_idle, true)) {
        raise_.next_survey = now;  // One look could fall between a body's return and the count of its end.
    } else {
        raise_.doublings = std::min(raise_.doublings + 1, max_doublings);
        raise_.quiet_since = now;
    }
}

void Slack::creep(Clock::time_point now) noexcept {
    const std::chrono::duration<double> quiet = now - raise_.quiet_since;
    const std::chrono::duration<double> stuck = now - raise_.stuck_since;
    const double overdue_intervals = std::max(stuck / options_.stall_interval - tuning::patient_stall_intervals, 0.0);
    raise_.bytes = multiple_of(options_.max_pending_bytes, quiet / tuning::creep_time);
    raise_.ops = multiple_of(options_.max_pending_ops, stuck / tuning::creep_time + overdue_intervals);
    raise_.out_of_patience = overdue_intervals > 0;
}

}  // namespace rwflow::detail
