// The one place that is told what the engine does. It passes that on to the trace, to NVTX and to the host's hooks.
// An engine that has none of those has no probe, and pays one branch at each point.
#pragma once

#include <memory>

#include "engine/observe/format.hpp"
#include "engine/run/core.hpp"

namespace rwflow::detail {

// Only tools/bench/tracing.py defines this, to measure what the branches and the stamps cost an untraced engine.
#ifdef RWFLOW_WITHOUT_PROBES
inline constexpr bool with_probes = false;
#else
inline constexpr bool with_probes = true;
#endif

namespace trace {
class Tracer;
}

/// Any thread may call any member. Most may wait for the trace's writer, so only those that say so are for a holder
/// of the graph's lock: a file that stalls must not block `explain`.
class Probe {
public:
    /// If so, the graph must keep one lock.
    static bool is_wanted(const Options& options);
    /// @throws std::invalid_argument  if the trace cannot be written.
    explicit Probe(Core& core);
    Probe(const Probe&) = delete;
    Probe& operator=(const Probe&) = delete;
    ~Probe();

    /// Before the engine's threads are joined, and after.
    void note_thread_times() noexcept;
    void finish() noexcept;
    /// The trace is the parent's, and the child adds nothing to it.
    void recover_in_child() noexcept;

    void made(const Variable& variable) noexcept;
    void made(const ResourceState& resource) noexcept;

    // Note [Body ids]
    // A worker that read `seq` would take a third line of the record from the pusher. So the pusher leaves a `BodyId`
    // in `ticket`, before the operation can start, and thus before it has a `seq`: the next one that will be given.
    // That is the operation's own, unless steps are inserted first; the writer then takes the next operation's.
    using BodyId = std::uint64_t;
    static constexpr std::uint64_t body_tag = std::uint64_t{1} << 61;
    static void will_push(Operation& operation, const Records& records) noexcept {
        operation.ticket.store(body_tag | (records.last_seq() + 1), std::memory_order_relaxed);
    }
    /// Under the graph's lock, in push order. The operation has its `seq`, and may have started.
    /// If `pushed` returns true, the pusher calls `let_writer_catch_up` once it has let go of the lock.
    bool pushed(const Operation& operation, const Operation* pusher) noexcept;
    void cut(const Operation& step) noexcept;
    void let_writer_catch_up() noexcept;

    /// It was ready, and has been parked.
    void held(Runner& runner, std::uint64_t seq, trace::Hold reason, std::uint64_t resource = 0) noexcept;
    /// Around its body, on the thread that runs or skips that. They call the user's code, so no lock may be held.
    BodyId started(const Operation& operation, Runner& runner) noexcept;
    void stopped(BodyId id, const Operation& operation, Runner& runner) noexcept;
    /// For one that has a `Completion` or device work.
    void ended(const Operation& operation, Runner* runner) noexcept;
    void failed(const Operation& operation, const Outcome& outcome, Runner* runner) noexcept;

    /// Spans of the calling thread. `subject` is a wait's variable, or a loop's operation.
    /// `runner` is needed only outside a body.
    void begin(trace::Event kind, std::uint64_t subject, Runner* runner) noexcept;
    void begin(const trace::Copy& copy) noexcept;
    void end(Runner* runner) noexcept;

    /// Spans of a stream. `end` takes what `begin` has returned, which may be null.
    [[nodiscard]] DeviceSpan* begin(GpuStream& stream, const Operation& operation) noexcept;
    [[nodiscard]] DeviceSpan* begin(GpuStream& stream, const trace::Copy& copy) noexcept;
    void end(DeviceSpan* span) noexcept;

    [[nodiscard]] bool traces() const noexcept { return tracer_ != nullptr; }
    void pool_changed(const trace::PoolLevel& level) noexcept;

private:
    void tell_profilers(bool starts, const Operation& operation, const Runner& runner) const noexcept;
    void call_hook(const std::function<void(const OperationInfo&)>& hook, const Operation& operation,
                   const Runner& runner) const noexcept;

    Core& core_;
    std::unique_ptr<trace::Tracer> tracer_;
    trace::Tracer* forked_tracer_ = nullptr;  // A parent's, which cannot be destroyed.
    const bool nvtx_;
    const bool has_profilers_;
};

/// A span of the calling thread, if the engine has a probe.
class ProbedSpan {
public:
    ProbedSpan(const Core& core, trace::Event kind, std::uint64_t subject = 0, Runner* runner = nullptr) noexcept
        : probe_{with_probes ? core.probe.get() : nullptr}, runner_{runner} {
        if (probe_ != nullptr) [[unlikely]] {
            probe_->begin(kind, subject, runner);
        }
    }
    ProbedSpan(const Core& core, const trace::Copy& copy) noexcept : probe_{core.probe.get()} {
        if (probe_ != nullptr) [[unlikely]] {
            probe_->begin(copy);
        }
    }
    ProbedSpan(const ProbedSpan&) = delete;
    ProbedSpan& operator=(const ProbedSpan&) = delete;
    ~ProbedSpan() {
        if (probe_ != nullptr) [[unlikely]] {
            probe_->end(runner_);
        }
    }

private:
    Probe* probe_;
    Runner* runner_ = nullptr;
};

}  // namespace rwflow::detail
