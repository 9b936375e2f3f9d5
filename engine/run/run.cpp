// From "ready" to "ended": running a body, and releasing what waited for it.
#include "engine/capture/capture.hpp"
#include "engine/observe/probe.hpp"
#include "engine/run/released.hpp"

namespace rwflow::detail {

namespace {

inline void destroy_closure(const Core& core, Operation& operation, Outcome& outcome) noexcept {
    if (operation.body->finish != nullptr) {
        operation.body->finish(operation.closure(), outcome.error == nullptr && outcome.skipped_for == nullptr);
    }
    if (operation.body->destroy != nullptr) {
        operation.body->destroy(operation.closure());
    }
    if (const auto inspect = core.inspector.load(std::memory_order_relaxed)) [[unlikely]] {
        inspect(operation, outcome.error);
    }
}

}  // namespace

Operation* Core::run(Operation& operation, Runner& runner) noexcept {
    if (operation.gpu() != nullptr) [[unlikely]] {
        run_on_gpu(operation, runner);
        return nullptr;
    }
    // Before the claims: waiting for memory with a unit in hand could starve an operation that would free some.
    if (operation.body->admit != nullptr) {
        if (operation.body->invoke == nullptr) {
            return run_replayed(operation, runner);
        }
        if (!is_admitted(operation, runner)) {
            return nullptr;
        }
    }
    if (operation.has(claims) && !acquire_claims(operation, runner)) [[unlikely]] {
        return nullptr;
    }
    Outcome outcome;
    {
        Frame frame{*this, operation, &runner};
        Probe* probing = with_probes ? probe.get() : nullptr;
        Probe::BodyId id = 0;
        if (probing != nullptr) [[unlikely]] {
            id = probing->started(operation, runner);
        }
        if constexpr (with_probes) {
            operation.ticket.store(runner.stamper.next(runner.index), std::memory_order_relaxed);
        }
        const bool suspect = failures_.any_poison() || operation.has(has_extras);
        if (!suspect || screen(operation, frame, outcome, failures_.any_poison())) [[likely]] {
            try {
                operation.body->invoke(operation.closure(), frame.context);
            } catch (...) {
                outcome.error = std::current_exception();
            }
            if (operation.body->async) [[unlikely]] {
                if (probing != nullptr) {
                    std::exchange(probing, nullptr)->stopped(id, operation, runner);
                }
                operation.extras->body_error = std::exchange(outcome.error, nullptr);
                if (!finish_part(*operation.extras, outcome)) {
                    return nullptr;
                }
            }
        }
        destroy_closure(*this, operation, outcome);
        if (probing != nullptr) [[unlikely]] {
            probing->stopped(id, operation, runner);
        }
    }
    return end(operation, outcome, &runner);
}

void Core::run_and_submit(Operation& operation, Runner& runner, Executor::Source source) noexcept {
    if (Operation* successor = run(operation, runner)) {
        executor_->submit(std::array{successor}, &runner, source);
    }
}

// One that will be skipped needs nothing. Poison and cancellation that are there now will be there in `screen`.
bool Core::is_admitted(Operation& operation, Runner& runner) noexcept {
    const bool poisoned =
        failures_.any_poison() && !operation.has(always) && Failures::find_poison(operation) != nullptr;
    const bool cancelled = operation.groups() != nullptr && operation.groups()->first_cancelled() != nullptr;
    const std::uint64_t seq = probe != nullptr ? operation.seq : 0;  // Once it is parked, it is not ours.
    const bool admitted = poisoned || cancelled || operation.body->admit(operation.closure(), operation);
    if (!admitted && probe != nullptr) {
        probe->held(runner, seq, trace::Hold::memory);
    }
    return admitted;
}

bool Core::acquire_claims(Operation& operation, Runner& runner) noexcept {
    const std::uint64_t seq = operation.seq;
    std::uint64_t lacked = 0;
    const bool acquired = claims_.acquire(operation, lacked);
    if (!acquired && probe != nullptr) {
        probe->held(runner, seq, lacked != 0 ? trace::Hold::resource : trace::Hold::commute, lacked);
    }
    return acquired;
}

[[gnu::noinline]] void Core::count_failure(const Operation& operation, const Outcome& outcome,
                                           Runner* runner) noexcept {
    if (outcome.error != nullptr || outcome.skipped_for != nullptr) {
        (outcome.error != nullptr ? rare_counts_.failed : rare_counts_.skipped).fetch_add(1, std::memory_order_relaxed);
        if (probe != nullptr) {
            probe->failed(operation, outcome, runner);
        }
    }
}

// Returns whether the body is to run.
[[gnu::noinline]] bool Core::screen(Operation& operation, Frame& frame, Outcome& outcome,
                                    bool look_for_poison) noexcept {
    if (journal_ != nullptr) [[unlikely]] {
        note_start(operation);
    }
    if (PoisonPtr poison = look_for_poison ? Failures::find_poison(operation) : nullptr) {
        if (!operation.has(always)) {
            outcome.skipped_for = std::move(poison);
            return false;
        }
        frame.poison = poison.get();  // The variable keeps it until this operation ends.
        if (operation.has(observer)) {
            failures_.mark_seen(*poison);
        }
    }
    const GroupSet* groups = operation.groups();
    if (const GroupState* group = groups != nullptr ? groups->first_cancelled() : nullptr) {
        const std::string which = group->name.empty() ? "its group" : "group " + quote(group->name);
        outcome.error = std::make_exception_ptr(Cancelled{which + " was cancelled before it started"});
        return false;
    }
    return !injects_faults || survives_faults(operation, outcome);
}

void Core::settle(Operation& operation, std::uint64_t ticket, std::exception_ptr error) noexcept {
    // Acquire pairs with `take_completion`, for `shutdown`, which has the ticket from the record alone.
    if (!operation.ticket.compare_exchange_strong(ticket, 0, std::memory_order_acquire, std::memory_order_relaxed)) {
        return;
    }
    if (operation.kind == Kind::hold) {
        if (operation.meet_dependencies()) {
            operation.next = nullptr;
            perform_steps(&operation);
        }
        return;
    }
    if (injects_faults) [[unlikely]] {
        drop_if_hit(operation, error);
    }
    operation.extras->completion_error = std::exchange(error, nullptr);
    Outcome outcome;
    if (!finish_part(*operation.extras, outcome)) {
        return;
    }
    if (operation.gpu() != nullptr) {  // Its worker marks the end of its work.
        operation.extras->body_error = std::exchange(outcome.error, nullptr);
        executor_->submit(std::array{&operation}, own_runner(), Executor::Source::released);
        return;
    }
    end_outside_body(operation, outcome, Frame::current != nullptr ? Frame::current->runner : nullptr);
}

void Core::end_outside_body(Operation& operation, Outcome& outcome, Runner* runner) noexcept {
    {
        const Frame frame{*this, operation, runner, true};
        destroy_closure(*this, operation, outcome);
    }
    Runner* own = runner != nullptr && &runner->executor == executor_.get() ? runner : nullptr;
    if (Operation* successor = end(operation, outcome, own)) {
        executor_->submit(std::array{successor}, own, Executor::Source::released);
    }
}

// Closing comes last: it publishes all the rest to successors and waiters, who may then free the variables.
inline Operation* Core::end(Operation& operation, Outcome& outcome, Runner* runner) noexcept {
    if constexpr (with_probes) {
        operation.ticket.store(0, std::memory_order_relaxed);  // Or the record's next use would seem to run.
    }
    if (outcome.error != nullptr || failures_.any_poison()) [[unlikely]] {
        count_failure(operation, outcome, runner);
        failures_.apply(operation, std::exchange(outcome, {}));
    }
    if (!operation.has(observer)) [[likely]] {
        for (const Use use : operation.uses()) {
            if (use.writes()) {
                // Writers take turns, so this needs no atomic step. Release: who reads the version sees the data.
                auto& version = use.variable().version;
                version.store(version.load(std::memory_order_relaxed) + 1, std::memory_order_release);
            }
        }
    }
    Released released{*this, runner};
    std::size_t bytes = 0;
    if (operation.has(has_extras)) [[unlikely]] {
        bytes = operation.extras->held_bytes;
        if (probe != nullptr) {
            probe->ended(operation, runner);
        }
        if (operation.has(claims)) {
            released.add_list(claims_.release(operation));
        }
    }
    back_pressure_.count_end(runner != nullptr ? runner->tally : nullptr, bytes, *executor_);
    released.close(operation);
    return released.finish();
}

void Core::perform_steps(Operation* steps) noexcept {
    Released released{*this, nullptr};
    released.add_list(steps);
    released.finish();
}

void Core::perform(Operation& step) noexcept {
    switch (step.kind) {
        case Kind::wait:
            // Acquire shows us a waiter that adopted the step after it was linked.
            if (Waiter* waiter = Waiter::of(step.ticket.exchange(0, std::memory_order_acquire))) {
                if (failures_.any_poison()) {
                    waiter->poison = Failures::find_poison(step);
                }
                executor_->raise(waiter->signal);
            }
            break;
        case Kind::end_commutes:
            failures_.end_commutes(step.uses()[0].variable());
            break;
        case Kind::clear_error:
            for (const Use use : step.uses()) {
                failures_.heal(use.variable());
            }
            break;
        case Kind::cut:
            failures_.copy_poison(step.uses()[0].variable(), step.uses()[1].variable());
            break;
        case Kind::release:
            free_variable(step.uses()[0].variable());
            break;
        case Kind::unused:
            step.uses()[0].variable().note_unused();
            break;
        case Kind::hold:
        case Kind::issue:
        case Kind::open_commutes:
        case Kind::body:
            break;
    }
}

void Core::free_variable(Variable& variable) noexcept {
    { const std::lock_guard pass{naming_}; }  // See Note [Naming what may end].
    failures_.heal(variable);
    variable.note_unused();
    shards_[variable.birthplace].variables.destroy(variable);
}

}  // namespace rwflow::detail
