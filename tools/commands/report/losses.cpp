// Note [Blaming idle cores]
// Start at the operation that ended last, and ask what it last waited for: a predecessor, a resource, memory, a worker,
// its own push or, inside its body, another operation. Follow that back to the start of the run. Each instant lies in
// one step of this walk, and whatever cores were idle then are blamed on that step. So a cause counts only where it
// both delayed the end and left a core idle: an operation that is held while every core has other work costs nothing.
#include <algorithm>

#include "tools/commands/report/analysis.hpp"

namespace rwflow::report {
namespace {

/// What an operation usually costs at most: between two pushes, and again on its way to a worker.
constexpr double push_cost_ns = 1'000;
/// A thread whose gaps are nearly all that short loses the others, up to this, to waking workers.
constexpr double waking_push_cost_ns = 20'000;
/// If operations lost more than this each, the workers had no CPU.
constexpr double most_overhead_ns = 100'000;

class Walk {
public:
    Walk(const Trace& trace, const std::vector<Pusher>& pushers)
        : trace_{trace},
          pushers_(trace.tracks.size()),
          only_pushes_(trace.tracks.size()),
          followed_(trace.pauses.size()),
          running_(trace.processes.size()),
          now_ns_{trace.end_ns} {
        for (const Pusher& pusher : pushers) {
            pushers_[pusher.track] = &pusher;
            const auto slow =
                std::ranges::count_if(pusher.gaps_ns, [](double gap_ns) { return gap_ns > push_cost_ns; });
            only_pushes_[pusher.track] = 10 * slow < std::ssize(pusher.gaps_ns);
        }
        for (const Process& process : trace.processes) {
            cores_ += process.cores();
        }
        losses_.resources_ns.resize(trace.resources.size());
    }

    Losses run(const CriticalPath& path) {
        find_exhausted(path);
        auto op = static_cast<Index>(std::ranges::max_element(trace_.ops, {}, &Op::end_ns) - trace_.ops.begin());
        while (op != none) {
            op = step(op);
        }
        losses_[Cause::pushing] += go_back(trace_.start_ns).idle_ns;
        losses_.crowding = losses_.busy_ns > 0 ? bodies_ns_ / losses_.busy_ns : 1;

        // Where the walk is longer than any chain of dependencies, waits of the pushing thread have joined it.
        if (const double blocked_ns = waited_ns_ + throttled_ns_; blocked_ns > 0 && walked_ns_ > path.cost_ns) {
            const double excess_ns = losses_[Cause::dependencies] * (1 - path.cost_ns / walked_ns_);
            losses_[Cause::dependencies] -= excess_ns;
            losses_[Cause::waiting] += excess_ns * waited_ns_ / blocked_ns;
            losses_[Cause::throttled] += excess_ns * throttled_ns_ / blocked_ns;
        }
        set_starvation_apart();
        return std::move(losses_);
    }

private:
    struct Period {
        double length_ns = 0;
        double idle_ns = 0;
        double some_idle_ns = 0;
    };

    /// If a resource is the limit, shorter chains would not help, though the walk follows chains between its holders.
    void find_exhausted(const CriticalPath& path) {
        const std::vector<double> use_ns = find_resource_use_ns(trace_);
        const double enough_ns = std::max(1.1 * path.cost_ns, 0.8 * trace_.makespan_ns());
        exhausted_.resize(use_ns.size());
        for (const Op& op : trace_.ops) {
            if (op.hold == Hold::resource && use_ns[op.held_resource] > enough_ns) {
                exhausted_[op.held_resource] = true;
            }
        }
    }

    /// A ready operation beside an idle core is overhead, unless the core's worker was waiting for a CPU.
    void set_starvation_apart() {
        double queued_ns = 0;
        for (const Track& track : trace_.tracks) {
            queued_ns += track.role == Role::worker ? track.queued_ns / cores_ : 0;
        }
        const auto ops = static_cast<double>(trace_.ops.size());
        const double overhead_ns = losses_[Cause::overhead];
        const double starved_ns = std::max(
            {0.0, overhead_ns - most_overhead_ns * ops, std::min(queued_ns, overhead_ns - 2 * push_cost_ns * ops)});
        losses_[Cause::overhead] -= starved_ns;
        // The end of a guard is not in the trace, so its writer may as well have lacked a CPU.
        const double unsure_ns = std::clamp((queued_ns - starved_ns) * cores_, 0.0, losses_[Cause::guard]);
        losses_[Cause::guard] -= unsure_ns;
        losses_[Cause::no_cpu] += starved_ns + unsure_ns;
    }

    /// Moves the present back to `time_ns`, if that is earlier.
    Period go_back(double time_ns) {
        Period period;
        while (now_ns_ > time_ns) {
            for (; switches_ > 0 && trace_.switches[switches_ - 1].time_ns >= now_ns_; --switches_) {
                const Switch& undone = trace_.switches[switches_ - 1];
                const int cores = trace_.processes[undone.process].cores();
                int& running = running_[undone.process];
                busy_ += std::min(running - undone.change, cores) - std::min(running, cores);
                running -= undone.change;
                bodies_ -= undone.change;
            }
            const double next_ns = switches_ > 0 ? std::max(time_ns, trace_.switches[switches_ - 1].time_ns) : time_ns;
            const double length_ns = now_ns_ - next_ns;
            period.length_ns += length_ns;
            period.idle_ns += length_ns * (cores_ - busy_) / cores_;
            period.some_idle_ns += busy_ < cores_ ? length_ns : 0;
            losses_.busy_ns += length_ns * busy_ / cores_;
            losses_.full_ns += busy_ < cores_ ? 0 : length_ns;
            bodies_ns_ += length_ns * bodies_ / cores_;
            now_ns_ = next_ns;
        }
        return period;
    }

    void blame(Cause cause, double since_ns) { losses_[cause] += go_back(since_ns).idle_ns; }

    /// For a cause that more cores would not lift.
    double blame_fixed(Cause cause, double since_ns) {
        const Period period = go_back(since_ns);
        losses_[cause] += period.idle_ns;
        losses_.fixed_ns += period.some_idle_ns;
        return period.idle_ns;
    }

    void blame_running(const Op& op, double since_ns) {
        const Period period = go_back(since_ns);
        const double for_memory = period.length_ns > 0 ? std::min(1.0, op.memory_wait_ns / period.length_ns) : 0;
        losses_[Cause::budget] += period.idle_ns * for_memory;
        losses_.fixed_ns += period.some_idle_ns * for_memory;
        const double idle_ns = period.idle_ns * (1 - for_memory);
        for (const Index resource : op.resources.of(trace_.claims)) {
            if (exhausted_[resource]) {
                losses_[Cause::resource] += idle_ns;
                losses_.resources_ns[resource] += idle_ns;
                return;
            }
        }
        losses_[Cause::dependencies] += idle_ns;
        walked_ns_ += period.length_ns * (1 - for_memory);
    }

    /// Goes back to the end of what the body last waited for, and returns that. Each pause is followed once at most.
    Index follow_pauses(Index op) {
        for (Index at = trace_.last_pause(op, now_ns_); at != none && trace_.pauses[at].op == op && !followed_[at];
             --at) {
            followed_[at] = true;
            if (const Pause& pause = trace_.pauses[at]; pause.awaited != none) {
                blame_running(trace_.ops[op], pause.end_ns);
                blame(Cause::overhead, trace_.ops[pause.awaited].end_ns);
                return pause.awaited;
            }
        }
        return none;
    }

    /// Of a guard, the trace has only the operation that brought its buffer to the host.
    [[nodiscard]] Index guard_before(Index op) const {
        const std::span<const Edge> edges = trace_.predecessors(op);
        const auto found = std::find_if(edges.rbegin(), edges.rend(),
                                        [&](const Edge& edge) { return trace_.name_of(edge.from) == "host_read"; });
        return found != edges.rend() ? found->from : none;
    }

    /// Returns the operation that the walk goes on with. Unless a pause leads there, it has a lower index.
    Index step(Index index) {
        const Op& op = trace_.ops[index];
        if (const Index awaited = op.stream == none ? follow_pauses(index) : none; awaited != none) {
            return awaited;
        }
        Index last = none;
        for (const Edge& edge : trace_.predecessors(index)) {
            if (edge.variable != none) {
                last = last == none || trace_.ops[edge.from].end_ns > trace_.ops[last].end_ns ? edge.from : last;
            } else if (trace_.ops[edge.from].start_ns >= op.start_ns) {  // It waited for another rank.
                blame_running(op, op.tail_ns);
                return edge.from;
            }
        }
        const double met_ns = last != none ? trace_.ops[last].end_ns : 0;
        if (op.stream != none) {
            blame_running(op, op.tail_ns);
            losses_.gpu_ns += blame_fixed(Cause::resource, std::max(met_ns, op.return_ns));
            if (met_ns > op.return_ns) {
                return last;
            }
        }
        blame_running(op, op.start_ns);

        const double free_ns = std::max(met_ns, op.push_ns);
        const bool late = now_ns_ - free_ns > most_overhead_ns;
        if (op.hold == Hold::resource) {
            const double idle_ns = go_back(std::max(free_ns, op.held_ns)).idle_ns;
            losses_[Cause::resource] += idle_ns;
            losses_.resources_ns[op.held_resource] += idle_ns;
        } else if (op.hold == Hold::memory) {
            blame_fixed(Cause::budget, std::max(free_ns, op.held_ns));
        } else if (const Index guard = late ? guard_before(index) : none; guard != none) {
            if (const double idle_ns = blame_fixed(Cause::guard, free_ns); idle_ns > costliest_guard_ns_) {
                costliest_guard_ns_ = idle_ns;
                losses_.guard = guard;
            }
        } else if (!op.on_core && late) {
            (op.stream != none ? losses_.gpu_ns : losses_.lane_ns) += blame_fixed(Cause::resource, free_ns);
        }
        blame(Cause::overhead, free_ns);
        if (last != none && met_ns >= op.push_ns) {
            return last;
        }
        if (op.parent != none || op.pusher == none) {
            return op.parent;
        }
        return follow_pusher(*pushers_[op.pusher], index);
    }

    Index follow_pusher(const Pusher& pusher, Index pushed) {
        const auto start_of = [&](Index wait) { return trace_.spans[wait].start_ns; };
        for (auto wait = std::ranges::lower_bound(pusher.waits, now_ns_, {}, start_of); wait != pusher.waits.begin();) {
            const Span& span = trace_.spans[*--wait];
            blame_pusher(pusher, span.end_ns);
            const bool throttled = span.kind == Event::throttle;
            if (span.releaser < pushed && trace_.ops[span.releaser].end_ns > span.start_ns) {
                (throttled ? throttled_ns_ : waited_ns_) += span.end_ns - span.start_ns;
                blame(Cause::overhead, trace_.ops[span.releaser].end_ns);
                return span.releaser;
            }
            blame(throttled ? Cause::throttled : Cause::waiting, span.start_ns);
        }
        blame_pusher(pusher, trace_.ops[pusher.ops.front()].push_ns);
        return none;
    }

    void blame_pusher(const Pusher& pusher, double since_ns) {
        const auto push_of = [&](Index op) { return trace_.ops[op].push_ns; };
        auto push = std::ranges::lower_bound(pusher.ops, now_ns_, {}, push_of);
        const double allowed_ns = only_pushes_[pusher.track] ? waking_push_cost_ns : push_cost_ns;
        while (now_ns_ > since_ns) {
            const double previous_ns = push != pusher.ops.begin() ? std::max(since_ns, push_of(*--push)) : since_ns;
            blame(Cause::overhead, std::max(previous_ns, now_ns_ - allowed_ns));
            const double idle_ns = go_back(previous_ns).idle_ns;
            losses_[Cause::no_cpu] += idle_ns * pusher.preempted_share;
            losses_[Cause::pushing] += idle_ns * (1 - pusher.preempted_share);
        }
    }

    const Trace& trace_;
    std::vector<const Pusher*> pushers_;  // Both by track.
    std::vector<bool> only_pushes_;
    std::vector<bool> followed_;   // By pause.
    std::vector<bool> exhausted_;  // By resource.
    Losses losses_;
    int cores_ = 0;
    // The state just before `now_ns_`.
    std::size_t switches_ = trace_.switches.size();
    std::vector<int> running_;  // By process.
    int bodies_ = 0;
    int busy_ = 0;
    double now_ns_;
    double bodies_ns_ = 0;
    double walked_ns_ = 0;
    double waited_ns_ = 0;
    double throttled_ns_ = 0;
    double costliest_guard_ns_ = 0;
};

}  // namespace

std::vector<double> find_resource_use_ns(const Trace& trace) {
    std::vector<double> use_ns(trace.resources.size());
    for (const Op& op : trace.ops) {
        for (const Index resource : op.resources.of(trace.claims)) {
            use_ns[resource] += (op.end_ns - op.start_ns) / trace.resources[resource].units;
        }
    }
    return use_ns;
}

Losses find_losses(const Trace& trace, const CriticalPath& path, const std::vector<Pusher>& pushers) {
    return trace.ops.empty() ? Losses{} : Walk{trace, pushers}.run(path);
}

}  // namespace rwflow::report
