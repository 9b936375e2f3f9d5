#include "tools/commands/report/slices.hpp"

#include <algorithm>

namespace rwflow::report {
namespace {

bool stops_body(Event kind) { return kind == Event::wait || kind == Event::throttle || kind == Event::memory_wait; }
bool is_body(Event kind) { return kind == Event::operation || kind == Event::resumed; }

}  // namespace

Slices::Thread& Slices::thread_of(Index track) {
    threads_.resize(std::max<std::size_t>(threads_.size(), track + 1));
    return threads_[track];
}

void Slices::begin_body(const Op& op, std::uint64_t parent) {
    const auto index = static_cast<Index>(trace_.ops.size());
    trace_.ops.push_back(op);
    if (parent != 0) {
        parents_.emplace_back(index, parent);
    }
    Thread& thread = thread_of(op.track);
    thread.open.push_back({Event::operation, index, op.start_ns});
    thread.bodies.push_back({.op = index});
    run(op.track, thread.bodies.back(), op.start_ns, none);
}

void Slices::begin_span(Span span, std::uint64_t id, std::uint64_t wait) {
    const auto index = static_cast<Index>(trace_.spans.size());
    Thread& thread = thread_of(span.track);
    span.in_body = !thread.bodies.empty();
    span.op = span.in_body && stops_body(span.kind) ? thread.bodies.back().op : none;
    trace_.spans.push_back(span);
    thread.open.push_back({span.kind, index, span.start_ns});
    if (span.kind == Event::loop) {
        loops_.emplace_back(index, id);
    } else if (span.kind == Event::resumed) {
        thread.bodies.push_back({.stretch = static_cast<Index>(stretches_.size())});
        stretches_.push_back({id, wait, index});
        run(span.track, thread.bodies.back(), span.start_ns, index);
    } else if (stops_body(span.kind)) {
        run(span.track, {}, span.start_ns, none);
    }
}

void Slices::begin_later(Event kind, Index track, double time_ns, std::uint64_t id) {
    thread_of(track).open.push_back({kind, static_cast<Index>(later_.size()), time_ns});
    later_.push_back({id, kind, track, time_ns, time_ns, false});
}

void Slices::begin_other(Event kind, Index track, double time_ns) {
    std::vector<Open>& open = thread_of(track).open;
    const bool counts = kind == Event::own_loop && !open.empty() && is_body(open.back().kind);
    open.push_back({counts ? kind : Event::header, none, time_ns});
}

void Slices::add_outcome(Event kind, double time_ns, std::uint64_t id, Index text) {
    later_.push_back({id, kind, text, time_ns, time_ns, true});
}

void Slices::end(Index track, double time_ns, bool ended) {
    Thread& thread = thread_of(track);
    if (thread.open.empty()) {
        return;
    }
    const Open open = thread.open.back();
    thread.open.pop_back();
    time_ns = std::max(time_ns, open.start_ns);
    if (open.kind == Event::operation) {
        Op& op = trace_.ops[open.index];
        op.return_ns = op.tail_ns = op.end_ns = time_ns;
        op.status = ended ? op.status : Status::unfinished;
    } else if (open.kind == Event::pending || open.kind == Event::device_work) {
        later_[open.index].end_ns = time_ns;
        later_[open.index].ended = ended;
    } else if (open.index != none) {
        Span& span = trace_.spans[open.index];
        span.end_ns = time_ns;
        span.paused_ns = time_ns - span.start_ns;
    }
    if (open.kind == Event::loop && !thread.running) {
        add_busy(open.start_ns, time_ns);
    }
    if ((open.kind == Event::own_loop || open.kind == Event::memory_wait) && !thread.bodies.empty()) {
        add_to_body(thread.bodies.back(), open.kind, time_ns - open.start_ns);
    }
    if (open.kind == Event::copy && thread.running.op != none) {
        trace_.ops[thread.running.op].copy_ns += static_cast<float>(time_ns - open.start_ns);
    }
    if (is_body(open.kind)) {
        thread.bodies.pop_back();
    }
    if (is_body(open.kind) || stops_body(open.kind)) {
        const bool waits = !thread.open.empty() && stops_body(thread.open.back().kind);
        run(track, waits || thread.bodies.empty() ? Body{} : thread.bodies.back(), time_ns,
            is_body(open.kind) ? none : open.index);
    }
}

void Slices::add_to_body(Body body, Event kind, double length_ns) {
    const auto add = [&](auto& sums) {
        (kind == Event::own_loop ? sums.loop_ns : sums.memory_wait_ns) += static_cast<float>(length_ns);
    };
    body.op != none ? add(trace_.ops[body.op]) : add(stretches_[body.stretch]);
}

void Slices::add_busy(double start_ns, double end_ns) {
    trace_.switches.push_back({start_ns, process_, 1});
    trace_.switches.push_back({end_ns, process_, -1});
}

// From now on the thread's time goes to `body`, or to none.
void Slices::run(Index track, Body body, double time_ns, Index after) {
    Thread& thread = threads_[track];
    const Body last = std::exchange(thread.running, body);
    const double since_ns = std::exchange(thread.since_ns, time_ns);
    const Index last_after = std::exchange(thread.after, after);
    if (!last || time_ns < since_ns) {
        return;
    }
    trace_.tracks[track].body_ns += time_ns - since_ns;
    if (last.op == none || trace_.ops[last.op].status == Status::unfinished) {  // It ends later.
        runs_.push_back({last, since_ns, time_ns, last_after});
    }
    if (last.op != none && time_ns > since_ns) {
        trace_.ops[last.op].body_ns += time_ns - since_ns;
        if (trace_.ops[last.op].on_core) {
            add_busy(since_ns, time_ns);
        }
    }
}

void Slices::finish(double time_ns) {
    for (Index track = 0; track < threads_.size(); ++track) {
        while (!threads_[track].open.empty()) {
            end(track, time_ns, false);
        }
    }
    if (later_.empty() && parents_.empty() && loops_.empty() && stretches_.empty()) {
        return;
    }
    by_id_.reserve(trace_.ops.size() - first_op_);
    for (auto op = static_cast<Index>(first_op_); op < trace_.ops.size(); ++op) {
        by_id_.emplace_back(trace_.ops[op].id, op);
    }
    std::stable_sort(by_id_.begin(), by_id_.end());
    for (const auto& [op, parent] : parents_) {
        trace_.ops[op].parent = find(parent);
    }
    for (const auto& [index, id] : loops_) {
        if (Span& span = trace_.spans[index]; (span.op = find(id)) != none) {
            trace_.ops[span.op].help_ns += static_cast<float>(span.end_ns - span.start_ns);
        }
    }
    join_later();
    join_stretches();
}

Index Slices::find(std::uint64_t id) const {
    const auto found = std::lower_bound(by_id_.begin(), by_id_.end(), std::pair{id, Index{0}});
    return found != by_id_.end() && found->first == id ? found->second : none;
}

void Slices::join_later() {
    for (const Later& later : later_) {
        const Index index = find(later.id);
        if (index == none) {
            continue;
        }
        Op& op = trace_.ops[index];
        op.end_ns = std::max(
            op.end_ns, later.kind == Event::pending || later.kind == Event::device_work ? later.end_ns : op.end_ns);
        if (later.kind == Event::device_work) {
            op.stream = later.track_or_text;
            op.tail_ns = std::max(later.start_ns, op.start_ns);
        } else if (later.kind != Event::pending) {
            op.status = later.kind == Event::failed ? Status::failed : Status::skipped;
            op.error = later.track_or_text;
        } else if (later.ended && op.status == Status::unfinished) {
            op.status = Status::ok;
        }
    }
    // The host learns late that a kernel has ended, and by then its successor is running.
    for (const Later& later : later_) {
        if (const Index index = later.kind == Event::device_work ? find(later.id) : none; index != none) {
            trace_.ops[index].end_ns = std::max(later.end_ns, trace_.ops[index].tail_ns);
        }
    }
}

void Slices::join_stretches() {
    std::vector<bool> was_resumed(stretches_.empty() ? 0 : trace_.ops.size());
    for (const Stretch& stretch : stretches_) {
        if (const Index op = trace_.spans[stretch.span].op = find(stretch.id); op != none) {
            was_resumed[op] = true;
            trace_.ops[op].loop_ns += stretch.loop_ns;
            trace_.ops[op].memory_wait_ns += stretch.memory_wait_ns;
        }
    }
    for (Run& run : runs_) {
        run.body.op = run.body.op != none ? run.body.op : trace_.spans[stretches_[run.body.stretch].span].op;
    }
    std::erase_if(runs_,
                  [&](const Run& run) { return run.body.op >= was_resumed.size() || !was_resumed[run.body.op]; });
    std::ranges::stable_sort(runs_, {}, [](const Run& run) { return std::pair{run.body.op, run.start_ns}; });
    for (auto first = runs_.begin(); first != runs_.end();) {
        const auto last =
            std::find_if(first, runs_.end(), [&](const Run& run) { return run.body.op != first->body.op; });
        join_runs({std::exchange(first, last), last});
    }
}

// The runs of one coroutine, by their starts. Where several overlap, one is its body and the others help, as with a
// loop. It is paused only while none runs, and the wait that ends the gap is the one that it has waited for.
void Slices::join_runs(std::span<const Run> runs) {
    const Index index = runs.front().body.op;
    Op& op = trace_.ops[index];
    op.body_ns = 0;
    double reached_ns = op.start_ns;
    for (const Run& run : runs) {
        const double own_ns = std::max(0.0, run.end_ns - std::max(run.start_ns, reached_ns));
        op.body_ns += own_ns;
        op.help_ns += static_cast<float>(run.end_ns - run.start_ns - own_ns);
        if (run.body.stretch != none && op.on_core) {
            add_busy(run.start_ns, run.end_ns);
        }
        const double gap_ns = std::max(0.0, run.start_ns - reached_ns);
        if (run.after != none && trace_.spans[run.after].kind != Event::resumed) {
            trace_.spans[run.after].op = gap_ns > 0 ? index : none;
            trace_.spans[run.after].paused_ns = gap_ns;
        } else if (run.after != none && gap_ns > 0) {
            const auto found = awaits_.find(stretches_[run.body.stretch].wait);
            const Await await = found != awaits_.end() ? found->second : Await{reached_ns, none};
            trace_.spans.push_back({.kind = Event::awaits,
                                    .in_body = true,
                                    .track = op.track,
                                    .start_ns = std::min(await.time_ns, reached_ns),
                                    .end_ns = run.start_ns,
                                    .paused_ns = gap_ns,
                                    .variable = await.variable,
                                    .op = index});
        }
        reached_ns = std::max(reached_ns, run.end_ns);
    }
    op.tail_ns = op.end_ns = std::max(op.end_ns, reached_ns);
}

}  // namespace rwflow::report
