// Note [Hidden limits]
// The walk of Note [Blaming idle cores] takes a running body for a busy core, and blames what an operation waited for
// first. Both can hide the true limit. A body may hold its worker asleep. And a budget or back-pressure holds up
// whatever runs ahead of a slower stage, though lifting it would only lengthen the queue in front of that stage. So
// each of these keeps only the time that its advice would save.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tools/commands/report/analysis.hpp"

namespace rwflow::report {
namespace {

/// A smaller part of the run is not worth a simulation.
constexpr double least_held_share = 0.05;
/// Bodies take turns at a lock only if more than one of them is under way.
constexpr double least_rivals = 1.5;
/// Fewer bodies than this asleep at a lock, on average, say nothing about how full it is.
constexpr double least_lock_queue = 0.1;

/// How many bodies were under way, on average.
struct Concurrency {
    explicit Concurrency(const Trace& trace) {
        for (const Op& op : trace.ops) {
            on_workers += op.on_core ? op.body_ns / trace.makespan_ns() : 0;
            on_lane += op.on_lane ? op.body_ns / trace.makespan_ns() : 0;
        }
    }

    double on_workers = 0;
    double on_lane = 0;
};

/// Takes that part of the cause's time away, and returns it.
double take_part(Losses& losses, Cause cause, double part) {
    const double taken_ns = losses[cause] * part;
    losses[cause] -= taken_ns;
    return taken_ns;
}

/// Gives the time to whatever needs most of the run by itself.
void blame_fullest(const Trace& trace, const Analysis& analysis, double lane_use_ns, double time_ns, Losses& losses) {
    const std::vector<double> use_ns = find_resource_use_ns(trace);
    const auto fullest = std::ranges::max_element(use_ns);
    const double resource_ns = fullest != use_ns.end() ? *fullest : 0;
    const double pusher_ns =
        analysis.pushers.empty() ? 0 : std::ranges::max_element(analysis.pushers, {}, &Pusher::own_ns)->own_ns;
    if (analysis.path.cost_ns >= std::max({resource_ns, lane_use_ns, pusher_ns})) {
        losses[Cause::dependencies] += time_ns;
    } else if (pusher_ns > std::max(resource_ns, lane_use_ns)) {
        losses[Cause::pushing] += time_ns;
    } else {
        losses[Cause::resource] += time_ns;
        (lane_use_ns > resource_ns ? losses.lane_ns : losses.resources_ns[fullest - use_ns.begin()]) += time_ns;
    }
}

void look_behind_limits(const Trace& trace, const Analysis& analysis, const Concurrency& bodies, Losses& losses) {
    const double held_ns = losses[Cause::budget] + losses[Cause::throttled];
    if (held_ns < least_held_share * trace.makespan_ns()) {
        return;
    }
    const double saved_ns = trace.makespan_ns() - unlimited_makespan_ns(trace, analysis.pushers, losses);
    const double part = std::clamp(1 - saved_ns / held_ns, 0.0, 1.0);
    const double excess_ns = take_part(losses, Cause::budget, part) + take_part(losses, Cause::throttled, part);
    double threads = 0;
    for (const Process& process : trace.processes) {
        threads += process.blocking_threads;
    }
    blame_fullest(trace, analysis, bodies.on_lane * trace.makespan_ns() / threads, excess_ns, losses);
    losses.masked_ns += excess_ns;
}

// Reading a file that the system has in memory takes a CPU, and no disk. Where more bodies queue than run, those that
// run may only be waiting for a CPU.
void count_lane_as_busy(const Trace& trace, const Analysis& analysis, const Concurrency& bodies, Losses& losses) {
    const double idle_ns = std::accumulate(losses.idle_ns.begin(), losses.idle_ns.end(), 0.0);
    const StateCounts& looks = trace.main_process().on_lane;
    const bool mostly_queue = 2 * looks[ThreadState::running] < looks.total() - looks[ThreadState::asleep];
    const double running = mostly_queue ? 0 : bodies.on_lane * looks.share(ThreadState::running);
    losses.lane_busy_ns = std::min(idle_ns, running * trace.makespan_ns() / analysis.cores);
    losses.busy_ns += losses.lane_busy_ns;
    const double kept = idle_ns > 0 ? 1 - losses.lane_busy_ns / idle_ns : 1;
    for (const std::span<double> times_ns :
         {std::span<double>{losses.idle_ns}, {losses.resources_ns}, {&losses.lane_ns, 1}, {&losses.gpu_ns, 1}}) {
        std::ranges::for_each(times_ns, [&](double& time_ns) { time_ns *= kept; });
    }
}

// While a body waits for the disk or a lock, more bodies would only join the queue.
void blame_queues(const Process& process, const Concurrency& bodies, Losses& losses) {
    StateCounts waiting;
    for (const ThreadState state : {ThreadState::interpreter, ThreadState::lock, ThreadState::disk}) {
        if (state == ThreadState::disk || bodies.on_lane + bodies.on_workers >= least_rivals) {
            waiting[state] =
                bodies.on_lane * process.on_lane.share(state) + bodies.on_workers * process.on_workers.share(state);
        }
    }
    const double part = std::min(1.0, waiting.total());
    const double held_ns = take_part(losses, Cause::budget, part) + take_part(losses, Cause::throttled, part);
    const double lane_ns = std::min(losses.lane_ns * part, losses[Cause::resource]);
    losses.lane_ns -= lane_ns;
    losses[Cause::resource] -= lane_ns;
    losses[Cause::blocked] = held_ns + lane_ns;
    losses.queued_at = static_cast<ThreadState>(std::ranges::max_element(waiting.counts) - waiting.counts.begin());
}

// The holder of a lock may sleep too, so a lock or the disk counts from a third of the sleep on.
ThreadState find_sleep_cause(const Process& process, const Concurrency& bodies) {
    const StateCounts& looks = process.on_workers;
    const double asleep = looks.total() - looks[ThreadState::running];
    if (asleep == 0) {  // With no look to go by: bodies that take turns at a lock use one CPU together.
        const bool in_turns =
            bodies.on_workers >= least_rivals && std::abs(bodies.on_workers * (1 - process.asleep_share) - 1) < 0.2;
        const ThreadState lock = process.has_interpreter ? ThreadState::interpreter : ThreadState::lock;
        return in_turns ? lock : ThreadState::asleep;
    }
    const ThreadState most = std::ranges::max({ThreadState::interpreter, ThreadState::lock, ThreadState::disk}, {},
                                              [&](ThreadState state) { return looks[state]; });
    return 3 * looks[most] >= asleep ? most : ThreadState::asleep;
}

}  // namespace

void find_hidden_limits(const Trace& trace, Analysis& analysis) {
    Losses& losses = analysis.losses;
    if (trace.makespan_ns() <= 0) {
        return;
    }
    const Concurrency bodies{trace};
    const Process& process = trace.main_process();
    look_behind_limits(trace, analysis, bodies, losses);
    blame_traffic(trace, analysis);
    losses.asleep_ns = losses.busy_ns * process.asleep_share;
    losses.asleep_on = find_sleep_cause(process, bodies);
    count_lane_as_busy(trace, analysis, bodies, losses);
    blame_queues(process, bodies, losses);
    // A lock that is held for a part `h` of the run has a queue of about h²/2, and more cores do not shorten that part.
    if (const double queue = bodies.on_workers * process.asleep_share;
        losses.sleeps_on_lock() && queue > least_lock_queue) {
        losses.fixed_ns = std::max(losses.fixed_ns, trace.makespan_ns() * std::min(1.0, std::sqrt(2 * queue)));
    }
}

void excuse_harmless_sleep(const Trace& trace, Analysis& analysis) {
    if (Losses& losses = analysis.losses; !losses.sleeps_on_lock()) {
        losses.asleep_ns = std::min(losses.full_ns * trace.main_process().asleep_share,
                                    trace.makespan_ns() * (1 - 1 / analysis.predictions.back().speedup));
    }
}

}  // namespace rwflow::report
