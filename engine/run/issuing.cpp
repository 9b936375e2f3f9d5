#include "engine/run/issuing.hpp"

#include <bit>
#include <optional>

#include "engine/base/fold.hpp"
#include "engine/base/gpu_error.hpp"
#include "engine/run/released.hpp"

namespace rwflow::detail {
namespace {

using Stage = Flight::Stage;

// The work in flight that it follows. That of the variables which it writes comes first.
void collect_dependencies(const Operation& operation, const Gpu& gpu, Marks& marks) {
    marks.clear();
    for (const bool writes : {true, false}) {
        for (const Use use : operation.uses()) {
            if (use.writes() == writes) {
                use.variable().rare->stream_order.for_each_dependency(
                    use.region(), writes, gpu, [&](Mark mark) { mark.settled() ? void() : marks.add(mark); });
            }
        }
    }
}

std::uint64_t site_of(const Operation& operation) noexcept {
    std::size_t bytes = 0;
    for (const Use use : operation.uses()) {
        bytes |= use.bytes().end - use.bytes().begin;
    }
    return fold(reinterpret_cast<std::uintptr_t>(operation.body),
                static_cast<std::uint64_t>(operation.line) << 8U | std::bit_width(bytes) / 2U);
}

// Whether an event right behind its work saves somebody from waiting for later work. A wait for all operations does
// not care, and the successors of tiny work mostly share its stream. Successors cannot end before the operation does,
// so their records are there to look at.
bool needs_own_event(const Operation& operation) noexcept {
    const std::uint32_t count = operation.successor_count();
    int on_gpus = 0;
    bool on_host = false;
    operation.for_each_successor(count, [&](std::span<Operation* const> successors) {
        for (const Operation* successor : successors) {
            if (successor->gpu() != nullptr) {
                ++on_gpus;
            } else {
                on_host |= successor->kind == Kind::wait ? successor->use_count != 0 : successor->kind != Kind::release;
            }
        }
    });
    return on_host || (on_gpus > 1 && !operation.extras->flight.forecast.tiny);
}

void prefetch(const Upcoming& upcoming) noexcept {
    if (upcoming.extras == nullptr) {
        return;
    }
    const auto* const own = static_cast<const char*>(upcoming.records[0]);
    const auto* const step = static_cast<const char*>(upcoming.records[1]);
    prefetch_to_write(own);
    prefetch_to_read(own + cache_line_bytes);
    prefetch_to_read(own + 3 * cache_line_bytes);
    prefetch_to_write(step);
    prefetch_to_read(step + cache_line_bytes);
    Extras::prefetch(upcoming.extras);
}

}  // namespace

void Issuing::advance(Operation& operation, Runner& runner) noexcept {
    Flight& flight = operation.extras->flight;
    if (flight.stage == Stage::early && core_.failures.touches_poison(operation.uses())) {
        flight.stage = Stage::late;
        if (!operation.meet_dependencies()) {
            return;  // Its last predecessor submits it again.
        }
    }
    if (flight.stage == Stage::settling) {
        take_off(operation, runner);
    } else if (flight.stage == Stage::flying) {
        Outcome outcome;
        end(operation, outcome, runner);
    } else if (!operation.has(claims) || core_.running.acquire_claims(operation, runner)) {
        issue(operation, runner);
    }
}

void Issuing::issue(Operation& operation, Runner& runner) noexcept {
    Extras& extras = *operation.extras;
    prefetch(extras.upcoming);
    for (const Frame* outer = Frame::current; outer != nullptr; outer = outer->outer) {
        if (outer->operation.gpu() != nullptr) {  // A body that waits runs this one.
            keep_launch_error(outer->operation);
            break;
        }
    }
    Outcome outcome;
    if (!issue_body(operation, runner, outcome)) {
        return;
    }
    if (outcome.skipped_for != nullptr) {
        if (operation.has(attended)) {
            extras.attendant->issued(operation, true, outcome.error);
        }
        end(operation, outcome, runner);
        return;
    }
    if (extras.flight.stage == Stage::late) {
        operation.unmet.store(1, std::memory_order_relaxed);  // As one that is issued early has from its push.
    }
    extras.body_error = std::exchange(outcome.error, nullptr);
    if (operation.body->async && extras.flight.started) {
        extras.flight.stage = Stage::settling;
        if (!finish_part(extras, outcome)) {
            return;
        }
        extras.body_error = std::exchange(outcome.error, nullptr);
    }
    take_off(operation, runner);
}

// Returns false if the operation has been parked to wait for memory or for its stream. Then it is not ours any more.
bool Issuing::issue_body(Operation& operation, Runner& runner, Outcome& outcome) noexcept {
    Flight& flight = operation.extras->flight;
    Frame frame{core_, operation, &runner};
    std::optional<CurrentGpu> current;
    Start start = Start::refused;
    Probe::BodyId id = 0;
    std::uint64_t stamp = 0;
    core_.running.run_body(core_.running.call_of(operation), &operation, frame, outcome, [&] {
        if (operation.has(observer)) {  // Its body only looks at marks: see `stream_wait`.
            return true;
        }
        start = prepare_stream(operation, runner, current.emplace(*flight.gpu), outcome);
        if (start != Start::ready) {
            return false;
        }
        flight.started = true;
        id = core_.probe != nullptr ? core_.probe->started(operation, runner) : 0;
        flight.traced = core_.probe != nullptr ? core_.probe->begin(*flight.stream, operation) : nullptr;
        stamp = runner.stamper.next(runner.index);
        operation.extras->started.store(stamp, std::memory_order_relaxed);
        operation.status.store(stamp, std::memory_order_relaxed);
        if (flight.forecast.due) [[unlikely]] {
            flight.gpu->begin_timing(*flight.stream, flight.forecast);
        }
        cuda::take_last_error();  // Whatever is there is not this body's.
        watch_launches(operation, *operation.body);
        return true;
    });
    if (start == Start::parked) {
        return false;
    }
    if (start == Start::ready) {
        keep_launch_error(operation);
        if (operation.body->async) {  // Unless that has a `Completion` by now.
            operation.status.compare_exchange_strong(stamp, 0, std::memory_order_relaxed);
        } else {
            operation.status.store(0, std::memory_order_relaxed);
        }
    }
    if (core_.probe != nullptr) {
        core_.probe->stopped(start == Start::ready ? id : core_.probe->started(operation, runner), operation, runner);
    }
    return true;
}

// Gives the operation a stream, which then follows the operation's predecessors.
Issuing::Start Issuing::prepare_stream(Operation& operation, Runner& runner, const CurrentGpu& current,
                                       Outcome& outcome) noexcept {
    Flight& flight = operation.extras->flight;
    Gpu& gpu = *flight.gpu;
    if (gpu.lost() || current.error() != cuda::success) {
        outcome.error = std::make_exception_ptr(gpu.diagnose("cannot start", current.error()));
        return Start::refused;
    }
    collect_dependencies(operation, gpu, runner.marks);
    if (!gpu.board(operation, flight.stream, flight.forecast,
                   {runner.marks, site_of(operation), operation.priority > 0})) {
        return Start::parked;
    }
    const std::uint64_t seq = operation.seq;
    if (operation.has(attended) && !operation.extras->attendant->admit(operation)) {
        if (core_.probe != nullptr) {
            core_.probe->held(runner, seq, trace::Hold::memory, 0);
        }
        return Start::parked;
    }
    gpu.follow(*flight.stream, runner.marks);
    return Start::ready;
}

void Issuing::watch_launches(Operation& operation, const BodyType& body) noexcept {
    operation.extras->flight.take_launch_error = body.take_launch_error;
    body.take_launch_error();
}

// A body may launch through our copy of the CUDA runtime, as by calling an operator, or through its own.
void Issuing::keep_launch_error(Operation& operation) noexcept {
    Flight& flight = operation.extras->flight;
    for (const int code :
         {cuda::take_last_error(), flight.take_launch_error != nullptr ? flight.take_launch_error() : 0}) {
        if (flight.launch_error == cuda::success && code != cuda::not_ready) {
            flight.launch_error = static_cast<std::int16_t>(code);
        }
    }
}

void Issuing::await_mark(Operation& operation, Mark mark) noexcept {
    Flight& flight = operation.extras->flight;
    // A mark may pass at any moment, so "not passed" means "lost" only for a mark that was seen settled before.
    if (!mark.settled()) {
        flight.unsettled.fetch_add(1, std::memory_order_relaxed);
        mark.stream->gpu->watch({mark, &operation});
    } else if (!mark.passed()) {
        flight.lost_with.store(mark.stream->gpu, std::memory_order_relaxed);
    }
}

// All its work is on its stream. One that has failed waits for that too, since it may still touch memory.
void Issuing::take_off(Operation& operation, Runner& runner) noexcept {
    Flight& flight = operation.extras->flight;
    Gpu& gpu = *flight.gpu;
    std::exception_ptr& error = operation.extras->body_error;
    if (flight.traced != nullptr) {
        core_.probe->end(std::exchange(flight.traced, nullptr));
    }
    if (flight.started) {
        flight.unsettled.fetch_add(1, std::memory_order_relaxed);
        flight.mark =
            gpu.end_work(*flight.stream, operation, flight.forecast, error != nullptr || needs_own_event(operation));
    }
    if (flight.launch_error != cuda::success) {
        const GpuError refusal = gpu.diagnose("a launch or another call of its body failed", flight.launch_error);
        error = error != nullptr ? error : std::make_exception_ptr(GpuError{refusal.what(), refusal.code()});
    }
    if (flight.started && gpu.synchronous) {
        gpu.synchronize(*flight.stream);
    }
    if (operation.has(attended)) {
        operation.extras->attendant->issued(operation, false, error);
    }
    const bool succeeded = error == nullptr;
    if (succeeded && flight.started) {
        for (const Use use : operation.uses()) {
            use.variable().rare->stream_order.add(use.region(), use.writes(), flight.mark);
        }
    }
    flight.stage = Stage::flying;
    if (succeeded) {  // Otherwise its successors must find its poison, and so wait for its end.
        close_issue_step(std::exchange(flight.open_step, nullptr));
    }
    if (gpu.synchronous) {
        land(gpu, runner);
    }
    note_settled(operation, runner, &gpu);
}

std::size_t Issuing::land(Gpu& gpu, Runner& runner) noexcept {
    std::size_t count = 0;
    // One at a time: a closure's destructor may wait for the next, which a substitute must then find.
    for (; const std::optional<Watch> watch = gpu.take_settled(); ++count) {
        if (watch->operation == nullptr) {
            watch->callback();
            continue;
        }
        if (!watch->mark.passed()) {
            watch->operation->extras->flight.lost_with.store(&gpu, std::memory_order_relaxed);
        }
        note_settled(*watch->operation, runner, &gpu);
    }
    for (; Operation* const held = gpu.take_held(); ++count) {
        core_.executor().submit(std::array{held}, &runner, Executor::Source::released);
    }
    return count;
}

// Acquire and release: the last sees all that the issuer and the other GPUs' workers wrote.
void Issuing::note_settled(Operation& operation, Runner& runner, const Gpu* here) noexcept {
    Flight& flight = operation.extras->flight;
    if (flight.unsettled.fetch_sub(1, std::memory_order_acq_rel) != 1 || !operation.meet_dependencies()) {
        return;
    }
    if (flight.gpu == here) {
        Outcome outcome;
        end(operation, outcome, runner);
    } else {
        core_.executor().submit(std::array{&operation}, &runner, Executor::Source::released);
    }
}

// Its predecessors have ended, and its marks have settled.
void Issuing::end(Operation& operation, Outcome& outcome, Runner& runner) noexcept {
    Flight& flight = operation.extras->flight;
    outcome.error = std::exchange(operation.extras->body_error, nullptr);
    if (const Gpu* lost = flight.lost_with.load(std::memory_order_relaxed)) {
        if (outcome.error == nullptr || is_gpu_error(outcome.error)) {  // The loss says more than a call's error.
            outcome.error = std::make_exception_ptr(lost->loss());
        }
    } else if (outcome.error == nullptr && outcome.skipped_for == nullptr && core_.failures.any_poison() &&
               !operation.has(always)) {
        if (const PoisonPtr poison =
                core_.failures.find_poison(operation.uses())) {  // It was issued on what then failed.
            outcome.error = poison->cause->exception;
        }
    }
    Operation* step = flight.open_step;
    core_.running.end_and_submit(operation, outcome, &runner);
    close_issue_step(step);
}

void Issuing::close_issue_step(Operation* step) noexcept {
    if (step != nullptr) {
        Released released{core_, nullptr};
        released.close(*step);
        released.finish();
    }
}

}  // namespace rwflow::detail
