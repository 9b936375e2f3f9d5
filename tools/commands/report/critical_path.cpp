// The costliest chain of dependencies. It enters an operation by an edge or from the body that pushed it, and also in
// the middle, where its body waited for another.
#include <algorithm>
#include <functional>
#include <numeric>

#include "tools/commands/report/analysis.hpp"

namespace rwflow::report {
namespace {

class PathFinder {
public:
    explicit PathFinder(const Trace& trace) : trace_{trace}, starts_(trace.ops.size()), resumed_(trace.pauses.size()) {
        std::vector<Index> pauses(trace.pauses.size());
        std::iota(pauses.begin(), pauses.end(), 0);
        const auto end_of = [&](Index pause) { return trace.pauses[pause].end_ns; };
        std::ranges::stable_sort(pauses, {}, end_of);
        // In the order of time, so that each step refers only to finished ones.
        auto pause = pauses.begin();
        for (Index op = 0; op < trace.ops.size(); ++op) {
            for (; pause != pauses.end() && end_of(*pause) <= trace.ops[op].start_ns; ++pause) {
                resume(*pause, op);
            }
            start(op);
        }
        for (; pause != pauses.end(); ++pause) {
            resume(*pause, static_cast<Index>(trace.ops.size()));
        }
    }

    [[nodiscard]] CriticalPath path() const {
        CriticalPath path;
        Point at;
        for (Index op = 0; op < starts_.size(); ++op) {
            if (end_ns(op) >= path.cost_ns) {
                path.cost_ns = end_ns(op);
                at = end_of(op);
            }
        }
        std::vector<Index> entry_of(trace_.variables.size(), none);
        while (at.op != none) {
            path.ops.push_back(at.op);
            if (const Point awaited = resumed(at.pause).awaited; awaited.op != none) {
                at = awaited;
                continue;
            }
            const Start& start = starts_[at.op];
            if (start.edge != none && trace_.edges[start.edge].variable != none) {
                const Edge& edge = trace_.edges[start.edge];
                if (entry_of[edge.variable] == none) {
                    entry_of[edge.variable] = static_cast<Index>(path.variables.size());
                    path.variables.push_back({.variable = edge.variable});
                }
                const bool starts_path = starts_[edge.from].after.op == none;
                const double cost_ns =
                    trace_.ops[at.op].cost_ns() + (starts_path ? trace_.ops[edge.from].cost_ns() : 0);
                PathVariable& entry = path.variables[entry_of[edge.variable]];
                ++entry.edges;
                entry.cost_ns += cost_ns;
                entry.by_mode_ns.at(static_cast<std::size_t>(edge.mode)) += cost_ns;
            }
            at = start.after;
        }
        std::sort(path.ops.begin(), path.ops.end());
        path.ops.erase(std::unique(path.ops.begin(), path.ops.end()), path.ops.end());
        std::ranges::stable_sort(path.variables, std::greater{}, &PathVariable::cost_ns);
        return path;
    }

private:
    /// In an operation, after one of its pauses or before all.
    struct Point {
        Index op = none;
        Index pause = none;
    };
    struct Start {
        double time_ns = 0;
        Point after;
        Index edge = none;
        Index last_pause = none;  // So far.
    };
    /// A body at the end of a pause.
    struct Resumed {
        double paused_ns = 0;  // In the real run, in all its pauses so far.
        double lag_ns = 0;     // What those add to the path.
        Point awaited;         // By the last that added any.
    };

    [[nodiscard]] Resumed resumed(Index pause) const { return pause != none ? resumed_[pause] : Resumed{}; }
    [[nodiscard]] Point end_of(Index op) const { return {op, starts_[op].last_pause}; }
    [[nodiscard]] double end_ns(Index op) const {
        return starts_[op].time_ns + trace_.ops[op].cost_ns() + resumed(starts_[op].last_pause).lag_ns;
    }
    /// The length of the path up to an instant of the real run, which lies between `point` and the next pause.
    [[nodiscard]] double reached_ns(Point point, double instant_ns) const {
        const Op& op = trace_.ops[point.op];
        const Resumed state = resumed(point.pause);
        return starts_[point.op].time_ns + state.lag_ns +
               std::clamp(instant_ns - op.start_ns - state.paused_ns, 0.0, op.body_ns);
    }

    void start(Index index) {
        const Op& op = trace_.ops[index];
        Start& start = starts_[index];
        if (op.parent != none) {
            start.after = {op.parent, trace_.last_pause(op.parent, op.push_ns)};
            start.time_ns = reached_ns(start.after, op.push_ns);
        }
        for (const Edge& edge : trace_.predecessors(index)) {
            if (end_ns(edge.from) >= start.time_ns) {
                start = {end_ns(edge.from), end_of(edge.from), static_cast<Index>(&edge - trace_.edges.data())};
            }
        }
    }

    /// Only the operations below `started` have their starts.
    void resume(Index index, Index started) {
        const Pause& pause = trace_.pauses[index];
        if (pause.op >= started) {
            return;
        }
        const Point before = end_of(pause.op);
        Resumed& state = resumed_[index] = resumed(before.pause);
        state.paused_ns += pause.end_ns - pause.start_ns;
        const double lag_ns = pause.awaited < started ? end_ns(pause.awaited) - reached_ns(before, pause.start_ns) : 0;
        if (lag_ns > 0) {
            state.lag_ns += lag_ns;
            state.awaited = end_of(pause.awaited);
        }
        starts_[pause.op].last_pause = index;
    }

    const Trace& trace_;
    std::vector<Start> starts_;
    std::vector<Resumed> resumed_;
};

}  // namespace

CriticalPath find_critical_path(const Trace& trace) { return PathFinder{trace}.path(); }

}  // namespace rwflow::report
