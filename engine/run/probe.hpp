// The one interface through which the trace, profilers, the journal and injected faults are told what the engine
// does. An engine that has none of those has no probe, and pays one branch at each point.
#pragma once

#include <exception>

#include "engine/base/schedule_event.hpp"
#include "engine/base/trace_events.hpp"
#include "engine/graph/failures.hpp"
#include "engine/graph/records.hpp"
#include "engine/run/executor.hpp"

namespace rwflow::detail {

// Only tools/bench/tracing.py defines this, to measure what the branches and the stamps cost an untraced engine.
#ifdef RWFLOW_WITHOUT_PROBES
inline constexpr bool with_probes = false;
#else
inline constexpr bool with_probes = true;
#endif

/// Any thread may call any member, and by default each does nothing. Most may block, as on the trace's writer, so only
/// those that say so are for a holder of the graph's lock: a file that stalls must not block `explain`.
class Probe {
public:
    /// What `started` hands to `stopped`.
    using BodyId = std::uint64_t;

    Probe() = default;
    Probe(const Probe&) = delete;
    Probe& operator=(const Probe&) = delete;
    virtual ~Probe() = default;

    virtual void made(const Variable& /*variable*/) noexcept {}
    virtual void made(const ResourceState& /*resource*/) noexcept {}
    /// A variable stands for memory of the user's, and its last handle is gone. Both are called under the graph's lock.
    virtual void placed(const Variable& /*variable*/) noexcept {}
    virtual void displaced(const Variable& /*variable*/) noexcept {}
    /// A variable is a buffer of that size, which a later call may change; and the last handle of a buffer is gone.
    virtual void sized(const Variable& /*buffer*/, std::uint64_t /*size_bytes*/, bool /*on_file*/) noexcept {}
    virtual void dropped(const Variable& /*buffer*/) noexcept {}

    // A push. The first three are called under the graph's lock, in push order.

    /// The operation has its uses, but no `seq`. `pusher` is null for a push from outside. Throwing undoes the push.
    virtual void will_push(Operation& /*operation*/, const Operation* /*pusher*/, Records& /*records*/) {}
    /// The operation may have started. If this returns true, the pusher calls `catch_up` without the lock.
    virtual bool pushed(const Operation& /*operation*/, const Operation* /*pusher*/) noexcept { return false; }
    virtual void catch_up() noexcept {}
    /// With `Core::follows_pushes`, around the executor's turn at the end of a push from outside.
    virtual void name_push(ScheduleEvent& /*event*/) noexcept {}
    virtual void returned_from_push(const ScheduleEvent& /*event*/) noexcept {}
    /// A wait has not timed out. `variable` is null for `wait_all`.
    virtual void waited(const Variable* /*variable*/) {}

    // An operation's course.

    /// The operation was ready, and has been parked.
    virtual void held(Runner& /*runner*/, std::uint64_t /*seq*/, trace::Hold /*reason*/,
                      std::uint64_t /*resource*/) noexcept {}
    /// Around a body, on the thread that runs or skips it. They may call the user's code, so no lock may be held.
    virtual BodyId started(const Operation& /*operation*/, Runner& /*runner*/) noexcept { return 0; }
    virtual void stopped(BodyId /*id*/, const Operation& /*operation*/, Runner& /*runner*/) noexcept {}
    /// A task is about to be suspended until the step with that `seq` is performed. `variable` is 0 for a group.
    virtual void awaits(const Operation& /*operation*/, std::uint64_t /*variable*/, std::uint64_t /*step*/) noexcept {}
    /// As `started` and `stopped`, around each later stretch of a coroutine. `step` is 0 unless `awaits` has told it.
    virtual void resumed(const Operation& /*operation*/, std::uint64_t /*step*/, Runner& /*runner*/) noexcept {}
    virtual void suspended(const Operation& /*operation*/, Runner& /*runner*/) noexcept {}
    /// Before and after the search for poison and cancellation, only for an operation that has `Extras`, or while
    /// there is poison. `lets_start` may fail the operation in place of its body.
    virtual void will_screen(const Operation& /*operation*/) noexcept {}
    virtual bool lets_start(Operation& /*operation*/, Outcome& /*outcome*/) noexcept { return true; }
    /// A `Completion` is being settled with `error`, which the probe may replace.
    virtual void will_settle(const Operation& /*operation*/, std::exception_ptr& /*error*/) noexcept {}
    /// A `Completion` has been handed out (1) or settled (-1).
    virtual void count_completions(int /*change*/) noexcept {}
    /// Only for an operation that has `Extras`.
    virtual void ended(const Operation& /*operation*/, Runner* /*runner*/) noexcept {}
    virtual void failed(const Operation& /*operation*/, const Outcome& /*outcome*/, Runner* /*runner*/) noexcept {}

    /// Spans of the calling thread. `subject` is a wait's variable, or a loop's operation.
    /// `runner` is needed only outside a body.
    virtual void begin(trace::Event /*kind*/, std::uint64_t /*subject*/, Runner* /*runner*/) noexcept {}
    virtual void begin(const trace::Copy& /*copy*/) noexcept {}
    virtual void end(Runner* /*runner*/) noexcept {}

    /// Spans of a stream. `end` takes what `begin` has returned, which may be null.
    [[nodiscard]] virtual DeviceSpan* begin(GpuStream& /*stream*/, const Operation& /*operation*/) noexcept {
        return nullptr;
    }
    [[nodiscard]] virtual DeviceSpan* begin(GpuStream& /*stream*/, const trace::Copy& /*copy*/) noexcept {
        return nullptr;
    }
    virtual void end(DeviceSpan* /*span*/) noexcept {}

    /// Whether the levels of pools are worth measuring.
    [[nodiscard]] virtual bool traces() const noexcept { return false; }
    virtual void pool_changed(const trace::PoolLevel& /*level*/) noexcept {}
};

}  // namespace rwflow::detail
