// Follows the slices of one trace file as they nest on their threads, and gives each operation its times.
//
// The file has the threads in turn, so a slice may come before the operation that it names. `finish` joins them.
#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "tools/commands/report/trace.hpp"

namespace rwflow::report {

class Slices {
public:
    /// For the process that is added to `trace` next.
    explicit Slices(Trace& trace)
        : trace_{trace}, process_{static_cast<Index>(trace.processes.size())}, first_op_{trace.ops.size()} {}

    /// `parent` is an id, or 0.
    void begin_body(const Op& op, std::uint64_t parent);
    /// `id` is the operation of a `loop` or a `resumed`, and `wait` the number of the `awaits` that a `resumed` ends.
    void begin_span(Span span, std::uint64_t id, std::uint64_t wait);
    /// For `pending` and `device_work`.
    void begin_later(Event kind, Index track, double time_ns, std::uint64_t id);
    /// For `own_loop`, and any that is of no interest.
    void begin_other(Event kind, Index track, double time_ns);
    void end(Index track, double time_ns, bool ended = true);

    /// For `failed` and `skipped`.
    void add_outcome(Event kind, double time_ns, std::uint64_t id, Index text);
    void add_await(double time_ns, std::uint64_t wait, Index variable) { awaits_[wait] = {time_ns, variable}; }

    /// Ends the slices that are still open.
    void finish(double time_ns);
    /// The length of its longest list.
    [[nodiscard]] std::size_t size() const { return std::max({later_.size(), awaits_.size(), runs_.size()}); }

private:
    /// The call of an operation's body, or a later stretch of its coroutine.
    struct Body {
        Index op = none;
        Index stretch = none;

        explicit operator bool() const { return op != none || stretch != none; }
    };
    struct Open {
        Event kind;   // `header` for one that is of no interest.
        Index index;  // In the operations, the spans or `later_`.
        double start_ns;
    };
    struct Thread {
        std::vector<Open> open;
        std::vector<Body> bodies;  // Among those.
        Body running;              // The one that is not waiting, and
        double since_ns = 0;       // since when.
        Index after = none;        // As in `Run`.
    };
    /// What happens to an operation after its body.
    struct Later {
        std::uint64_t id;
        Event kind;
        Index track_or_text;
        double start_ns;
        double end_ns;
        bool ended;
    };
    struct Stretch {
        std::uint64_t id;
        std::uint64_t wait;
        Index span;
        float loop_ns = 0;
        float memory_wait_ns = 0;
    };
    struct Await {
        double time_ns;
        Index variable;
    };
    /// A body that may be a coroutine runs without a break.
    struct Run {
        Body body;
        double start_ns;
        double end_ns;
        Index after;  // The stretch or the wait that comes just before, as a span.
    };

    Thread& thread_of(Index track);
    void run(Index track, Body body, double time_ns, Index after);
    void add_busy(double start_ns, double end_ns);
    void add_to_body(Body body, Event kind, double length_ns);
    [[nodiscard]] Index find(std::uint64_t id) const;
    void join_later();
    void join_stretches();
    void join_runs(std::span<const Run> runs);

    Trace& trace_;
    Index process_;
    std::size_t first_op_;
    std::vector<Thread> threads_;  // By track.
    std::vector<Later> later_;
    std::vector<Stretch> stretches_;
    std::vector<Run> runs_;
    std::unordered_map<std::uint64_t, Await> awaits_;
    std::vector<std::pair<Index, std::uint64_t>> parents_;  // An operation, and the id of its parent.
    std::vector<std::pair<Index, std::uint64_t>> loops_;    // A span, and the id of the operation that it helps.
    std::vector<std::pair<std::uint64_t, Index>> by_id_;
};

}  // namespace rwflow::report
