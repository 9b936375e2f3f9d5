#include "engine/observe/trace_probe.hpp"

#include "engine/extension.hpp"
#include "engine/observe/nvtx.hpp"
#include "engine/observe/tracer.hpp"

namespace rwflow::detail {

using trace::Note;

bool TraceProbe::is_wanted(const Options& options) {
    return !trace::Destination{options}.empty() || options.on_operation_start || options.on_operation_stop ||
           nvtx::has_listener();
}

TraceProbe::TraceProbe(Core& core)
    : core_{core},
      nvtx_{nvtx::has_listener()},
      has_profilers_{nvtx_ || core.options.on_operation_start || core.options.on_operation_stop} {
    if (const trace::Destination destination{core.options}; !destination.empty()) {
        tracer_ = std::make_unique<trace::Tracer>(core, destination);
    }
}

TraceProbe::~TraceProbe() { finish(); }

void TraceProbe::note_thread_times() noexcept {
    if (tracer_ != nullptr) {
        tracer_->note_thread_times();
    }
}

void TraceProbe::finish() noexcept {
    if (tracer_ != nullptr) {
        tracer_->finish();
    }
}

void TraceProbe::recover_in_child() noexcept {
    if (tracer_ != nullptr) {
        tracer_->leave_to_parent();
        forked_tracer_ = tracer_.release();
    }
}

void TraceProbe::made(const Variable& variable) noexcept {
    if (tracer_ != nullptr && !variable.name.empty()) {
        tracer_->note(Note::variable, {variable.id}, variable.name);
    }
}

void TraceProbe::made(const ResourceState& resource) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::resource, {resource.id, static_cast<std::uint64_t>(resource.units.capacity)},
                      resource.name);
    }
}

void TraceProbe::placed(const Variable& variable) noexcept {
    if (tracer_ != nullptr) {
        tracer_->placed(variable);
    }
}

void TraceProbe::displaced(const Variable& variable) noexcept {
    if (tracer_ != nullptr) {
        tracer_->displaced(variable);
    }
}

void TraceProbe::sized(const Variable& buffer, std::uint64_t size_bytes, bool on_file) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::buffer, {buffer.id, size_bytes, on_file ? trace::disk : 0});
    }
}

void TraceProbe::dropped(const Variable& buffer) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::dropped, {buffer.id});
    }
}

void TraceProbe::will_push(Operation& operation, const Operation* /*pusher*/, Records& records) {
    operation.status.store(body_tag | (records.last_seq() + 1), std::memory_order_relaxed);
    if (operation.body->coroutine) {
        records.extras(operation);  // So that its end is noted.
    }
}

bool TraceProbe::pushed(const Operation& operation, const Operation* pusher) noexcept {
    return tracer_ != nullptr && tracer_->pushed(operation, pusher);
}

void TraceProbe::catch_up() noexcept { tracer_->let_writer_catch_up(); }

void TraceProbe::held(Runner& runner, std::uint64_t seq, trace::Hold reason, std::uint64_t resource) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::held, {seq, static_cast<std::uint64_t>(reason), resource}, {}, &runner);
    }
}

Probe::BodyId TraceProbe::started(const Operation& operation, Runner& runner) noexcept {
    const BodyId id = operation.status.load(std::memory_order_relaxed) & ~body_tag;
    if (has_profilers_) [[unlikely]] {
        tell_profilers(true, operation, runner);
    }
    if (tracer_ != nullptr) {
        tracer_->note_body(Note::start, id, runner);
    }
    return id;
}

void TraceProbe::stopped(BodyId id, const Operation& operation, Runner& runner) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note_body(Note::stop, id, runner);
    }
    if (has_profilers_) [[unlikely]] {
        tell_profilers(false, operation, runner);
    }
}

void TraceProbe::awaits(const Operation& operation, std::uint64_t variable, std::uint64_t step) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::awaits, {operation.seq, variable, step});
    }
}

void TraceProbe::resumed(const Operation& operation, std::uint64_t step, Runner& runner) noexcept {
    if (has_profilers_) {
        tell_profilers(true, operation, runner);
    }
    if (tracer_ != nullptr) {
        tracer_->note(Note::resumed, {operation.seq, step}, {}, &runner);
    }
}

void TraceProbe::suspended(const Operation& operation, Runner& runner) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::suspended, {}, {}, &runner);
    }
    if (has_profilers_) {
        tell_profilers(false, operation, runner);
    }
}

[[gnu::noinline]] void TraceProbe::tell_profilers(bool starts, const Operation& operation,
                                                  const Runner& runner) const noexcept {
    if (nvtx_ && !starts) {
        nvtx::pop_range();
    }
    if (const auto& hook = starts ? core_.options.on_operation_start : core_.options.on_operation_stop) {
        call_hook(hook, operation, runner);
    }
    if (nvtx_ && starts) {
        nvtx::push_range(operation);
    }
}

[[gnu::noinline]] void TraceProbe::call_hook(const std::function<void(const OperationInfo&)>& hook,
                                             const Operation& operation, const Runner& runner) const noexcept {
    try {
        hook({operation.seq,
              operation.name(),
              {operation.file, operation.line},
              Internals::handle<Device>(operation.device()),
              runner.index});
    } catch (...) {
        const std::string name = &hook == &core_.options.on_operation_start ? "start" : "stop";
        core_.log.write(LogLevel::error, "on_operation_" + name + " failed for operation " + operation.describe() +
                                             ": " + describe(std::current_exception()));
    }
}

void TraceProbe::ended(const Operation& operation, Runner* runner) noexcept {
    if (tracer_ != nullptr && trace::ends_later(operation)) {
        tracer_->note(Note::end, {operation.seq}, {}, runner);
    }
}

void TraceProbe::failed(const Operation& operation, const Outcome& outcome, Runner* runner) noexcept {
    if (tracer_ == nullptr) {
        return;
    }
    if (outcome.error != nullptr) {
        tracer_->note(Note::failed, {operation.seq}, describe(outcome.error), runner);
    } else {
        const Cause& cause = *outcome.skipped_for->cause;
        tracer_->note(Note::skipped, {operation.seq},
                      "operation " + operation_label(cause.name, cause.file, cause.line, cause.device) + " failed",
                      runner);
    }
}

void TraceProbe::begin(trace::Event kind, std::uint64_t subject, Runner* runner) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::begin_span, {static_cast<std::uint64_t>(kind), subject}, {}, runner);
    }
}

void TraceProbe::begin(const trace::Copy& copy) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::begin_copy, {copy.size_bytes, copy.source, copy.target}, copy.buffer);
    }
}

void TraceProbe::end(Runner* runner) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::end_span, {}, {}, runner);
    }
}

DeviceSpan* TraceProbe::begin(GpuStream& stream, const Operation& operation) noexcept {
    return tracer_ != nullptr ? tracer_->devices.begin(stream, operation.seq, {}) : nullptr;
}

DeviceSpan* TraceProbe::begin(GpuStream& stream, const trace::Copy& copy) noexcept {
    return tracer_ != nullptr ? tracer_->devices.begin(stream, 0, copy) : nullptr;
}

void TraceProbe::end(DeviceSpan* span) noexcept {
    if (span != nullptr && tracer_ != nullptr) {
        tracer_->devices.end(*span);
    }
}

void TraceProbe::pool_changed(const trace::PoolLevel& level) noexcept {
    if (tracer_ != nullptr) {
        tracer_->note(Note::pool, {level.pool, level.device, level.live_bytes, level.budget_bytes, level.held_bytes});
    }
}

}  // namespace rwflow::detail
