// Plays the run again on other numbers of cores. Each operation takes its measured time; the pushing threads keep their
// pace and their waits, and counted resources and the blocking lane their units.
#include <algorithm>
#include <climits>
#include <functional>
#include <queue>
#include <set>
#include <unordered_map>
#include <utility>

#include "tools/commands/report/analysis.hpp"

namespace rwflow::report {
namespace {

/// What a simulation needs of an operation.
struct Step {
    float core_ns = 0;
    float loop_ns = 0;  ///< What it shares with the cores that are idle at its start.
    float tail_ns = 0;
    float gap_ns = 0;  ///< Before its push.
    /// The thread that pushes it first waits for this operation, or for `all` that it has pushed.
    Index gate = none;
    Index next_pushed = none;
    Index first_child = none;
    Index pusher = none;
    Index process = 0;
    Range successors;
    Range resources;
    bool on_core = true;
    bool on_lane = false;
};

constexpr Index all = none - 1;

/// The usual time between two bodies on a worker, when the second was ready.
double hand_over_ns(const Trace& trace) {
    std::vector<double> free_ns(trace.tracks.size(), -1);
    std::vector<double> gaps_ns;
    auto span = trace.spans.begin();
    for (const Op& op : trace.ops) {
        for (; span != trace.spans.end() && span->start_ns < op.start_ns; ++span) {
            free_ns[span->track] = span->kind == Event::resumed ? span->end_ns : free_ns[span->track];
        }
        double& last_ns = free_ns[op.track];
        if (op.on_core && op.hold == Hold::none && op.ready_ns <= last_ns && last_ns <= op.start_ns) {
            gaps_ns.push_back(op.start_ns - last_ns);
        }
        last_ns = op.return_ns;
    }
    return median(std::move(gaps_ns));
}

struct Model {
    Model(const Trace& run, const std::vector<Pusher>& pushers, double crowding)
        : trace{run}, steps(run.ops.size()), successors(run.edges.size()), pusher_count{pushers.size()} {
        const double overhead_ns = hand_over_ns(trace);
        for (auto index = static_cast<Index>(steps.size()); index-- > 0;) {
            const Op& op = trace.ops[index];
            Step& step = steps[index];
            const Index process = trace.process_of(op);
            const int helpers = std::max(1, trace.processes[process].cores() - 1);
            const double shared_ns =
                std::min<double>(op.body_ns, std::max(op.loop_ns, op.help_ns / static_cast<float>(helpers)));
            step.core_ns =
                static_cast<float>(op.on_core ? (op.body_ns - shared_ns) / crowding + overhead_ns : op.body_ns);
            step.loop_ns = static_cast<float>((shared_ns + op.help_ns) / crowding);
            step.tail_ns = static_cast<float>(op.end_ns - op.tail_ns);
            step.process = process;
            core_work_ns += op.on_core ? step.core_ns + step.loop_ns : 0;
            step.resources = op.resources;
            step.on_core = op.on_core;
            step.on_lane = op.on_lane;
            if (op.parent != none) {
                const Op& parent = trace.ops[op.parent];
                step.gap_ns = static_cast<float>(std::clamp(op.push_ns - parent.start_ns, 0.0, parent.body_ns));
                step.next_pushed = std::exchange(steps[op.parent].first_child, index);
            } else if (op.pusher == none) {
                step.gap_ns = static_cast<float>(op.push_ns - trace.start_ns);
                first_pushed.push_back(index);
            }
        }
        for (Index pusher = 0; pusher < pushers.size(); ++pusher) {
            add_pusher(pushers[pusher], pusher);
        }
        add_successors();
    }

    void add_pusher(const Pusher& pusher, Index number) {
        auto wait = pusher.waits.begin();
        double last_end_ns = 0;
        for (std::size_t at = 0; at < pusher.ops.size(); ++at) {
            const Index index = pusher.ops[at];
            Step& step = steps[index];
            step.pusher = number;
            step.gap_ns = static_cast<float>(pusher.gaps_ns[at] * (1 - pusher.preempted_share));
            step.next_pushed = at + 1 < pusher.ops.size() ? pusher.ops[at + 1] : none;
            for (; wait != pusher.waits.end() && trace.spans[*wait].end_ns <= trace.ops[index].push_ns; ++wait) {
                const Span& span = trace.spans[*wait];
                if (span.kind == Event::wait && span.variable == none && last_end_ns <= span.end_ns) {
                    step.gate = all;
                } else if (span.kind == Event::wait && span.releaser < index && step.gate != all) {
                    step.gate = span.releaser;
                }
            }
            last_end_ns = std::max(last_end_ns, trace.ops[index].end_ns);
        }
        const Index first = pusher.ops.front();
        steps[first].gap_ns = static_cast<float>(trace.ops[first].push_ns - trace.start_ns);
        steps[first].gate = none;
        first_pushed.push_back(first);
    }

    void add_successors() {
        for (const Edge& edge : trace.edges) {
            ++steps[edge.from].successors.count;
        }
        Index total = 0;
        for (Step& step : steps) {
            step.successors.first = total;
            total += std::exchange(step.successors.count, 0);
        }
        for (Index op = 0; op < steps.size(); ++op) {
            for (const Edge& edge : trace.predecessors(op)) {
                Range& range = steps[edge.from].successors;
                successors[range.first + range.count++] = op;
            }
        }
    }

    const Trace& trace;
    std::vector<Step> steps;
    std::vector<Index> successors;
    std::vector<Index> first_pushed;
    std::size_t pusher_count;
    double core_work_ns = 0;
};

class Simulation {
public:
    /// With `cores` 0, each process has those that it had.
    Simulation(const Model& model, int cores)
        : model_{model}, unmet_(model.steps.size()), ended_(model.steps.size()), threads_(model.pusher_count) {
        for (const Process& process : model.trace.processes) {
            processes_.push_back({cores > 0 ? cores : process.cores(), {}});
            lanes_.push_back({process.blocking_threads, {}});
            cores_ += processes_.back().free;
        }
        for (const CountedResource& resource : model.trace.resources) {
            resources_.push_back({static_cast<int>(resource.units), {}});
        }
        for (Index op = 0; op < unmet_.size(); ++op) {
            unmet_[op] = model.trace.edges_into[op].count + 1;  // And its push.
        }
    }

    double makespan_ns() {
        for (const Index op : model_.first_pushed) {
            prepare_push(op);
        }
        while (!agenda_.empty()) {
            const Entry entry = agenda_.top();
            agenda_.pop();
            now_ns_ = entry.time_ns;
            const Step& step = model_.steps[entry.op];
            if (entry.what == What::push) {
                push(entry.op);
            } else if (entry.what == What::body_returns) {
                Units* const threads = threads_for(step);
                if (threads != nullptr) {
                    ++threads->free;
                }
                step.tail_ns > 0 ? plan(step.tail_ns, What::end, entry.op) : end(entry.op);
                if (threads != nullptr) {
                    dispatch(*threads);
                }
            } else {
                end(entry.op);
            }
        }
        return std::max(now_ns_, model_.core_work_ns / cores_);  // Two loops may have counted on the same idle cores.
    }

private:
    enum class What : std::uint8_t { push, body_returns, end };
    struct Entry {
        double time_ns;
        Index op;
        What what;
        bool operator<(const Entry& other) const { return time_ns > other.time_ns; }
    };
    struct Units {
        int free;
        std::priority_queue<Index, std::vector<Index>, std::greater<>> waiting;  // In the order of the real run.
    };
    struct Thread {
        std::size_t pending = 0;
        Index after_all = none;
    };

    void plan(double delay_ns, What what, Index op) { agenda_.push({now_ns_ + delay_ns, op, what}); }

    /// Null on a GPU.
    Units* threads_for(const Step& step) {
        if (step.on_lane) {
            return &lanes_[step.process];
        }
        return step.on_core ? &processes_[step.process] : nullptr;
    }

    void prepare_push(Index op) {
        const Step& step = model_.steps[op];
        if (step.gate == all && threads_[step.pusher].pending > 0) {
            threads_[step.pusher].after_all = op;
        } else if (step.gate < all && !ended_[step.gate]) {
            gated_.emplace(step.gate, op);
        } else {
            plan(step.gap_ns, What::push, op);
        }
    }

    void push(Index op) {
        const Step& step = model_.steps[op];
        if (step.pusher != none) {
            ++threads_[step.pusher].pending;
            if (step.next_pushed != none) {
                prepare_push(step.next_pushed);
            }
        }
        meet(op);
    }

    void meet(Index op) {
        if (--unmet_[op] == 0) {
            claim(op);
        }
    }

    void claim(Index op) {
        const Step& step = model_.steps[op];
        const std::span<const Index> claims = step.resources.of(model_.trace.claims);
        for (const Index resource : claims) {
            if (resources_[resource].free <= 0) {
                resources_[resource].waiting.push(op);
                return;
            }
        }
        for (const Index resource : claims) {
            --resources_[resource].free;
        }
        if (Units* const threads = threads_for(step)) {
            threads->waiting.push(op);
            dispatch(*threads);
        } else {
            start(op);
        }
    }

    void dispatch(Units& cores) {
        for (; cores.free > 0 && !cores.waiting.empty(); cores.waiting.pop()) {
            --cores.free;
            start(cores.waiting.top());
        }
    }

    void start(Index op) {
        const Step& step = model_.steps[op];
        const double idle_cores = std::max(0, processes_[step.process].free);
        plan(step.core_ns + step.loop_ns / (1 + idle_cores), What::body_returns, op);
        for (Index child = step.first_child; child != none; child = model_.steps[child].next_pushed) {
            plan(model_.steps[child].gap_ns, What::push, child);
        }
    }

    void end(Index op) {
        const Step& step = model_.steps[op];
        ended_[op] = true;
        for (const Index resource : step.resources.of(model_.trace.claims)) {
            Units& units = resources_[resource];
            for (++units.free; units.free > 0 && !units.waiting.empty();) {
                const Index next = units.waiting.top();
                units.waiting.pop();
                claim(next);
            }
        }
        for (const Index successor : step.successors.of(model_.successors)) {
            meet(successor);
        }
        for (auto gated = gated_.find(op); gated != gated_.end(); gated = gated_.find(op)) {
            prepare_push(gated_.extract(gated).mapped());
        }
        if (step.pusher != none && --threads_[step.pusher].pending == 0 && threads_[step.pusher].after_all != none) {
            prepare_push(std::exchange(threads_[step.pusher].after_all, none));
        }
    }

    const Model& model_;
    std::vector<Index> unmet_;
    std::vector<bool> ended_;
    std::vector<Thread> threads_;
    std::vector<Units> processes_;
    std::vector<Units> lanes_;
    std::vector<Units> resources_;
    std::unordered_multimap<Index, Index> gated_;
    std::priority_queue<Entry> agenda_;
    double cores_ = 0;
    double now_ns_ = 0;
};

}  // namespace

double unlimited_makespan_ns(const Trace& trace, const std::vector<Pusher>& pushers, const Losses& losses,
                             bool with_copies) {
    Model model{trace, pushers, losses.crowding};
    for (Index op = 0; !with_copies && op < trace.ops.size(); ++op) {
        Step& step = model.steps[op];
        const float copy_ns = std::min(step.core_ns, static_cast<float>(trace.ops[op].copy_ns / losses.crowding));
        step.core_ns -= copy_ns;
        model.core_work_ns -= step.on_core ? copy_ns : 0;
    }
    return Simulation{model, 0}.makespan_ns();
}

std::vector<Prediction> forecast(const Trace& trace, const CriticalPath& path, const std::vector<Pusher>& pushers,
                                 const Losses& losses) {
    const Model model{trace, pushers, losses.crowding};
    // The simulation leaves out the waits inside bodies, but no number of cores beats the path, loops aside.
    double path_ns = path.cost_ns;
    for (const Index op : path.ops) {
        path_ns -= trace.ops[op].has_loop() ? trace.ops[op].cost_ns() : 0;
    }
    path_ns /= losses.crowding;
    // The run itself may have been luckier than its simulation.
    const double base_ns = std::min(std::max(Simulation{model, 0}.makespan_ns(), path_ns), trace.makespan_ns());
    const double floor_ns =
        std::max(path_ns, trace.makespan_ns() > 0 ? base_ns * losses.fixed_ns / trace.makespan_ns() : 0);
    const auto speedup_with = [&](int cores) {
        const double predicted_ns = std::max(floor_ns, Simulation{model, cores}.makespan_ns());
        return predicted_ns > 0 ? std::max(1.0, base_ns / predicted_ns) : 1.0;
    };
    const double most = speedup_with(INT_MAX);

    const Process& largest = trace.main_process();
    const int had = largest.cores();
    std::set<int> counts{2 * had, 4 * had, 8 * had, std::max(had, trace.cpus_for(largest))};
    counts.erase(had);
    std::vector<Prediction> predictions{{had, 1}};
    for (const int cores : counts) {
        const double fewer = predictions.back().speedup;
        predictions.push_back({cores, fewer > 0.999 * most ? most : std::clamp(speedup_with(cores), fewer, most)});
    }
    predictions.push_back({0, most});
    return predictions;
}

}  // namespace rwflow::report
