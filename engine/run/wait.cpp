// Waits, from outside and from inside an operation (rules 11 and 12).
#include "engine/base/scope_exit.hpp"
#include "engine/capture/capture.hpp"
#include "engine/graph/internals.hpp"
#include "engine/observe/probe.hpp"
#include "engine/run/core.hpp"
#include "engine/run/interpreter.hpp"

namespace rwflow::detail {
namespace {

// Release shows the waiter to whoever performs the step.
bool adopt(Ref step, const Waiter& waiter) noexcept {
    std::uint64_t expected = Waiter::given_up;
    return step.pending() && step.operation->ticket.compare_exchange_strong(
                                 expected, waiter.ticket(), std::memory_order_release, std::memory_order_relaxed);
}

// Whether the step that was left behind follows just what a new one would.
bool still_fits(Ref step, std::span<const Access> accesses) noexcept {
    const auto fits = [&](Use use, const Access& access) {
        const Variable& variable = use.variable();
        return &variable == Internals::variable(access) && step.seq > variable.writer.seq && !variable.commuting &&
               (!use.writes() || variable.sharers[variable.sharer_count - 1].seq == step.seq);
    };
    return step.pending() && std::ranges::equal(step.operation->uses(), accesses, fits);
}

Ref refer_to(Operation* step) noexcept { return step != nullptr ? Ref{step, step->seq} : Ref{}; }

}  // namespace

bool Core::wait(Access access, Deadline deadline) {
    Capture::refuse(*this, "wait");
    Edit edit{*this, shards_.home_of(own_variable(access, "wait"))};
    if (Frame::of(*this) != nullptr || !holds_.empty()) {  // Looking for a deadlock takes the whole graph.
        edit.widen();
    }
    edit.cover({&access, 1});
    return wait(edit, {&access, 1}, deadline);
}

bool Core::wait(AccessSource& source, Deadline deadline) {
    Capture::refuse(*this, "wait");
    Edit edit{*this};
    return wait(edit, source.list(edit.graph()), deadline);
}

// Several accesses are all reads or all writes, of different variables.
bool Core::wait(Edit& edit, std::span<const Access> accesses, Deadline deadline) {
    Variable& first = *Internals::variable(accesses[0]);
    const AccessMode mode = accesses[0].mode() == AccessMode::read ? AccessMode::read : AccessMode::write;
    Waiter waiter;
    Ref& given_up = first.given_up_waits[mode == AccessMode::read ? 0 : 1];
    Ref step = given_up;
    Graph& graph = edit.graph();
    if (!shards_.owns(graph, given_up.seq) || !still_fits(given_up, accesses) || !adopt(given_up, waiter)) {
        step = refer_to(accesses.size() == 1 ? graph.add_wait(first, mode, waiter.ticket())
                                             : &graph.add_step(Kind::wait, accesses, waiter.ticket()));
    }
    if (step.operation == nullptr) {
        waiter.poison = failures_.any_poison() ? first.poison : nullptr;
    } else if (!await(edit, step, waiter, deadline, given_up, first.id)) {
        return false;
    }
    edit.unlock();
    if (journal_ != nullptr) [[unlikely]] {
        after_wait(&first);
    }
    if (waiter.poison != nullptr) {
        failures_.mark_seen(*waiter.poison);
        throw Failures::error_for(*waiter.poison);
    }
    return true;
}

bool Core::wait_all(GroupState* group, Deadline deadline) {
    Capture::refuse(*this, "wait");
    Scope scope{group};
    if (!await_ended(scope, group != nullptr ? group->given_up_wait : given_up_wait_, deadline)) {
        return false;
    }
    if (journal_ != nullptr) [[unlikely]] {
        after_wait(nullptr);
    }
    if (const auto error = failures_.take_unseen(scope)) {
        throw OpError{*error};
    }
    return true;
}

// An operation's pushes are in the graph before it ends. So when a round finds nothing pending in the scope,
// nothing more can enter it; and pushes from other threads lie beyond the horizon.
bool Core::await_ended(Scope& scope, Ref& given_up, Deadline deadline) {
    Edit edit{*this};
    scope.horizon = shards_.last_seq();
    scope.with_holds |= std::ranges::none_of(holds_, [](const auto& hold) { return hold.first.pending(); });
    for (bool first = true;; first = false) {
        Waiter waiter;
        const bool adopted = first && adopt(given_up, waiter);  // It covers a part of this wait.
        const Ref step = adopted ? given_up : refer_to(edit.graph().add_wait(scope, waiter.ticket()));
        if (step.operation == nullptr) {
            return true;
        }
        if (!await(edit, step, waiter, deadline, given_up)) {
            return false;
        }
        edit.lock();
    }
}

std::vector<Ref> Core::holds_of_this_thread() {
    std::vector<Ref> own;
    for (const auto& [hold, thread] : holds_) {
        if (thread == std::this_thread::get_id() && hold.pending() &&
            hold.operation->ticket.load(std::memory_order_relaxed) == hold.seq) {
            own.push_back(hold);
        }
    }
    return own;
}

void Core::check_for_own_hold(Graph& graph, Operation& step) {
    const std::vector<Ref> own = holds_of_this_thread();
    if (!own.empty()) {
        graph.mark_ancestors(step);
    }
    for (const Ref hold : own) {
        if (graph.is_marked(*hold.operation)) {
            throw Deadlock{"this wait could never return: it depends on the end of this thread's own " +
                           hold.operation->describe() + " of " + hold.operation->uses()[0].variable().label() +
                           "\n  Let the guard go out of scope first."};
        }
    }
}

Outlook Core::outlook(const Operation& starved, std::uint64_t& horizon) {
    const Edit edit{*this};
    return find_outlook(starved, horizon, blocked_, shards_, claims_);
}

// Entered with the lock held. However it is left, the step no longer knows the waiter.
bool Core::await(Edit& edit, Ref step, Waiter& waiter, Deadline deadline, Ref& given_up, std::uint64_t variable) {
    const Frame* frame = Frame::of(*this);
    bool listed = false;
    {
        const ScopeExit withdraw{[&] {
            if (!listed && waiter.signal.raised()) {
                return;
            }
            edit.widen();  // The variable may have moved.
            if (listed) {
                const auto own = std::find_if(blocked_.rbegin(), blocked_.rend(),
                                              [&](const Blocked& each) { return each.step.seq == step.seq; });
                blocked_.erase(std::next(own).base());
            }
            std::uint64_t ticket = waiter.ticket();
            const bool withdrawn = step.pending() && step.operation->ticket.compare_exchange_strong(
                                                         ticket, Waiter::given_up, std::memory_order_relaxed);
            if (withdrawn) {
                given_up = step;
            }
            edit.unlock();
            if (!withdrawn) {
                waiter.signal.sleep();  // The step is being performed right now.
            }
        }};
        if (deadline == never && !holds_.empty()) {
            check_for_own_hold(edit.graph(), *step.operation);
        }
        if (frame != nullptr && !has_passed(deadline)) {
            check_for_deadlock(edit.graph(), {&frame->operation, step});
            if (deadline == never) {
                blocked_.push_back({&frame->operation, step});
                listed = true;
            }
        }
        if (runs_on_callers_) [[unlikely]] {
            executor_->note_wait(edit.graph(), *step.operation);
        }
        edit.unlock();
        const ProbedSpan span{*this, trace::Event::wait, variable};
        block(waiter.signal, listed && !frame->in_loop ? step.operation : nullptr, deadline);
    }
    return waiter.signal.raised();
}

void Core::check_for_deadlock(Graph& graph, Blocked waiter) {
    // A cycle must pass through the waiter, another waiting operation, or a claim.
    const auto is_ancestor = [&](const Blocked& each) { return graph.is_marked(*each.operation); };
    if (graph.mark_ancestors(*waiter.step.operation) || is_ancestor(waiter) ||
        std::ranges::any_of(blocked_, is_ancestor)) {
        if (const auto cycle = find_deadlock(waiter, blocked_, shards_, claims_)) {
            throw Deadlock{"this wait could never return: " + *cycle +
                           "\n  Wait outside the operation, or push the rest of its work as another operation."};
        }
    }
}

// `step` is given if the thread may run what that depends on. It is only compared, since it may be recycled.
void Core::block(Signal& signal, const Operation* step, Deadline deadline) {
    Runner* const own = own_runner();
    if (own != nullptr && step != nullptr && own->help_depth < tuning::max_help_depth && os::stack_is_mostly_free()) {
        while (Operation* dependency = signal.raised() ? nullptr : executor_->take_dependency(*own, *step)) {
            if (signal.raised()) {  // Then the record that was found may be another by now.
                executor_->submit(std::array{dependency}, own, Executor::Source::pushed);
                break;
            }
            ++own->help_depth;
            run_and_submit(*dependency, *own, Executor::Source::pushed);
            --own->help_depth;
        }
    }
    if (signal.raised() || (own != nullptr && !runs_on_callers_ && signal.spin(deadline))) {
        return;
    }
    sleep(signal, deadline);
}

// Every executor that has a body on this thread must do without the thread. There are several only where
// the serial or seeded executor of one engine has run inside a body of another.
void Core::sleep(Signal& signal, Deadline deadline) {
    std::vector<Runner*> suspended;
    const ScopeExit resume{[&] {
        std::ranges::sort(suspended, {}, [](const Runner* each) { return &each->executor; });  // A lock order.
        for (Runner* runner : suspended) {
            runner->executor.resume(*runner, signal);
            runner->suspended = false;
        }
    }};
    bool inside = false;
    for (const Frame* frame = Frame::current; frame != nullptr; frame = frame->outer) {
        Runner* runner = frame->runner;
        const bool own = runner != nullptr && &runner->executor == executor_.get();
        inside |= own;
        if (runner != nullptr && !runner->suspended) {
            suspended.reserve(suspended.size() + 1);
            runner->executor.suspend(*runner, signal, own);
            runner->suspended = true;
            suspended.push_back(runner);
        }
    }
    if (inside) {
        signal.sleep(deadline);
    } else if (Interpreter::current != nullptr && Frame::current == nullptr && !runs_on_callers_) {
        do {  // Unlike a series of timed waits, this keeps its place among later pushes.
            Interpreter::current->before_sleep();
        } while (!executor_->wait(signal, std::min(deadline, Clock::now() + Interpreter::period)) &&
                 !has_passed(deadline));
    } else {
        executor_->wait(signal, deadline);
    }
}

}  // namespace rwflow::detail
