// How much the bodies of a process slept, and on what.
#include <algorithm>
#include <map>
#include <tuple>

#include "tools/commands/report/trace.hpp"

namespace rwflow::report {
namespace {

/// With so many looks at the workers, their share of sleep is good to about `looks_error`.
constexpr double enough_looks = 20;
constexpr double looks_error = 0.15;
/// A Python worker naps for up to this, in front of a short body, to leave the GIL to another.
constexpr double longest_give_way_ns = 5e6;
constexpr double short_body_ns = 50e3;

/// For each look, the operation whose body the thread was in, outside the engine's waits; or null.
std::vector<const Op*> find_bodies(const Trace& trace, std::span<const Op> ops, const std::vector<Look>& looks) {
    std::vector<const Op*> bodies(looks.size());
    std::vector<double> since_ns(looks.size(), -1);
    const auto cover = [&](Index track, double start_ns, double end_ns, const Op* op) {
        for (auto look = std::lower_bound(looks.begin(), looks.end(), Look{track, start_ns, ThreadState::running});
             look != looks.end() && look->track == track && look->time_ns < end_ns; ++look) {
            if (const auto at = static_cast<std::size_t>(look - looks.begin()); start_ns >= since_ns[at]) {
                since_ns[at] = start_ns;
                bodies[at] = op;
            }
        }
    };
    for (const Op& op : ops) {
        cover(op.track, op.start_ns, op.return_ns, &op);
    }
    for (const Span& span : trace.spans) {
        if (span.kind == Event::resumed && span.op != none) {
            cover(span.track, span.start_ns, span.end_ns, &trace.ops[span.op]);
        } else if (span.kind != Event::loop && span.kind != Event::copy && span.kind != Event::awaits) {
            cover(span.track, span.start_ns, span.end_ns, nullptr);
        }
    }
    return bodies;
}

void count_looks(Trace& trace, std::span<const Op> ops, std::vector<Look>& looks) {
    Process& process = trace.processes.back();
    std::sort(looks.begin(), looks.end());
    std::vector<bool> has_short_body(trace.locations.size());
    for (const Op& op : ops) {
        if (op.body_ns < short_body_ns) {
            has_short_body[trace.sites[op.site].location] = true;
        }
    }
    std::map<Index, int> asleep_by_site;
    const std::vector<const Op*> bodies = find_bodies(trace, ops, looks);
    for (std::size_t at = 0; at < looks.size(); ++at) {
        const Op* op = bodies[at];
        if (op == nullptr || !(op->on_core || op->on_lane)) {
            continue;
        }
        const bool gives_way = process.has_interpreter && looks[at].state == ThreadState::asleep &&
                               has_short_body[trace.sites[op->site].location] && op->body_ns < longest_give_way_ns;
        ++(op->on_lane ? process.on_lane : process.on_workers)[gives_way ? ThreadState::interpreter : looks[at].state];
        if (looks[at].state != ThreadState::running) {
            ++asleep_by_site[op->site];
        }
    }
    if (!asleep_by_site.empty()) {
        process.sleeper =
            std::ranges::max_element(asleep_by_site, {}, [](const auto& entry) { return entry.second; })->first;
    }
}

}  // namespace

void measure_sleep(Trace& trace, std::size_t first_op, std::vector<Look> looks) {
    const std::span<const Op> ops = std::span{trace.ops}.subspan(first_op);
    if (!looks.empty()) {
        count_looks(trace, ops, looks);
    }
    double all_ns = 0;
    double asleep_ns = 0;
    for (const Track& thread : trace.tracks) {
        if (thread.process + 1 == trace.processes.size() && thread.role == Role::worker && thread.cpu_ns > 0) {
            all_ns += thread.body_ns;
            asleep_ns += std::max(0.0, thread.body_ns - thread.cpu_ns - thread.queued_ns);
        }
    }
    // The threads' times are exact, but a trace that was cut short lacks them. They also miss what a hypervisor takes.
    Process& process = trace.processes.back();
    const bool looked = process.on_workers.total() >= enough_looks;
    const double seen = 1 - process.on_workers.share(ThreadState::running);
    if (all_ns > 0) {
        process.asleep_share = std::min(asleep_ns / all_ns, looked ? seen + looks_error : 1);
    } else if (looked) {
        process.asleep_share = seen;
    }
}

}  // namespace rwflow::report
