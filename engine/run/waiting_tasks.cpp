// The part of `Waiting` that serves `co_await`. The steps and the checks are those of any wait.
#include "engine/base/scope_exit.hpp"
#include "engine/run/core.hpp"
#include "engine/run/tasks.hpp"

namespace rwflow::detail {

// Returns whether there is a step to wait for.
bool Waiting::enter_task(Edit& edit, OpenWait& wait, Operation* step, std::uint64_t variable) {
    if (step == nullptr) {
        return false;
    }
    wait.step = {step, step->seq};
    Ref given_up;
    ScopeExit withdraw{[&] { leave(edit, wait, given_up); }};
    enter(edit, wait, false, never);
    withdraw.dismiss();
    if (core_.probe != nullptr && wait.operation != nullptr) [[unlikely]] {
        wait.waiter.suspension->traced_step = wait.step.seq;
        core_.probe->awaits(*wait.operation, variable, wait.step.seq);
    }
    return true;
}

void Waiting::leave_task(OpenWait& wait) noexcept {
    if (wait.waiter.is_listed) {
        const Edit edit{core_.tracking};
        blocked_.remove(wait.blocked());
    }
}

// Each local and temporary takes room in every task that is suspended, so there are few.
Task<> Waiting::ready(Var handle, const Region* part, AccessMode mode) {
    OpenWait wait;
    Suspension suspension{wait.waiter.signal};
    wait.waiter.suspension = &suspension;
    if (enter_task(wait, *Internals::state(handle), part, mode)) {
        co_await Suspension::Awaiter{suspension};
    }
    end_task(wait, *Internals::state(handle));
}

void Waiting::end_task(OpenWait& wait, const Variable& variable) {
    Waiting& self = variable.core->waiting;
    self.leave_task(wait);
    self.core_.shards().addresses.note_wait();
    self.report(variable, wait.waiter.poison);
}

bool Waiting::enter_task(OpenWait& wait, Variable& variable, const Region* part, AccessMode mode) {
    Core& core = *variable.core;
    const std::array access{Internals::access(variable, mode, part)};
    Edit edit{core.tracking};
    Operation* const step = edit.graph().add_wait(access, wait.waiter.tagged_address());
    if (step == nullptr && core.failures.any_poison()) {
        wait.waiter.poison = core.failures.find_poison(access);
    }
    return core.waiting.enter_task(edit, wait, step, variable.id);
}

// The rounds are those of `await_ended`.
Task<> Waiting::ready(std::shared_ptr<const GroupSet> group) {
    const std::shared_ptr<Core> core = group != nullptr ? group->first().core.lock() : nullptr;
    if (core == nullptr) {
        co_return;
    }
    Waiting& self = core->waiting;
    Coverage coverage{&group->first()};
    std::vector<Branch> active;
    for (bool first = true;; first = false) {
        OpenWait wait;
        Suspension suspension{wait.waiter.signal};
        wait.waiter.suspension = &suspension;
        {
            Edit edit{core->tracking};
            first ? self.set_horizon(coverage) : void();
            if (!self.enter_task(edit, wait,
                                 edit.graph().add_wait(coverage, core->groups, active, wait.waiter.tagged_address()))) {
                break;
            }
        }
        co_await Suspension::Awaiter{suspension};
        self.leave_task(wait);
    }
    core->shards().addresses.note_wait();
    if (core->probe != nullptr) [[unlikely]] {
        core->probe->waited(nullptr);
    }
    self.report(coverage);
}

}  // namespace rwflow::detail
