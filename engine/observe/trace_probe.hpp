// The probe that passes on what the engine does to the trace, to NVTX and to the host's hooks.
#pragma once

#include <memory>

#include "engine/extension.hpp"

namespace rwflow::detail {

namespace trace {
class Tracer;
}

class TraceProbe final : public Probe {
public:
    static bool is_wanted(const Options& options);
    /// @throws std::invalid_argument  if the trace cannot be written.
    explicit TraceProbe(Core& core);
    ~TraceProbe() override;

    /// Before the engine's threads are joined, and after.
    void note_thread_times() noexcept;
    void finish() noexcept;
    /// The trace is the parent's, and the child adds nothing to it.
    void recover_in_child() noexcept;

    void made(const Variable& variable) noexcept override;
    void made(const ResourceState& resource) noexcept override;
    void placed(const Variable& variable) noexcept override;
    void displaced(const Variable& variable) noexcept override;
    void sized(const Variable& buffer, std::uint64_t size_bytes, bool on_file) noexcept override;
    void dropped(const Variable& buffer) noexcept override;
    void will_push(Operation& operation, const Operation* pusher, Records& records) override;
    bool pushed(const Operation& operation, const Operation* pusher) noexcept override;
    void catch_up() noexcept override;
    void held(Runner& runner, std::uint64_t seq, trace::Hold reason, std::uint64_t resource) noexcept override;
    BodyId started(const Operation& operation, Runner& runner) noexcept override;
    void awaits(const Operation& operation, std::uint64_t variable, std::uint64_t step) noexcept override;
    void resumed(const Operation& operation, std::uint64_t step, Runner& runner) noexcept override;
    void suspended(const Operation& operation, Runner& runner) noexcept override;
    void stopped(BodyId id, const Operation& operation, Runner& runner) noexcept override;
    void ended(const Operation& operation, Runner* runner) noexcept override;
    void failed(const Operation& operation, const Outcome& outcome, Runner* runner) noexcept override;
    void begin(trace::Event kind, std::uint64_t subject, Runner* runner) noexcept override;
    void begin(const trace::Copy& copy) noexcept override;
    void end(Runner* runner) noexcept override;
    [[nodiscard]] DeviceSpan* begin(GpuStream& stream, const Operation& operation) noexcept override;
    [[nodiscard]] DeviceSpan* begin(GpuStream& stream, const trace::Copy& copy) noexcept override;
    void end(DeviceSpan* span) noexcept override;
    [[nodiscard]] bool traces() const noexcept override { return tracer_ != nullptr; }
    void pool_changed(const trace::PoolLevel& level) noexcept override;

private:
    // Note [Body ids]
    // A worker that read `seq` would take a third line of the record from the pusher. So the pusher leaves a `BodyId`
    // in `status`, before the operation can start, and thus before it has a `seq`: the next one that will be given.
    // That is the operation's own, unless steps are inserted first; the writer then takes the next operation's.
    static constexpr std::uint64_t body_tag = std::uint64_t{1} << 61;

    void tell_profilers(bool starts, const Operation& operation, const Runner& runner) const noexcept;
    void call_hook(const std::function<void(const OperationInfo&)>& hook, const Operation& operation,
                   const Runner& runner) const noexcept;

    Core& core_;
    std::unique_ptr<trace::Tracer> tracer_;
    trace::Tracer* forked_tracer_ = nullptr;  // A parent's, which cannot be destroyed.
    const bool nvtx_;
    const bool has_profilers_;
};

}  // namespace rwflow::detail
