// The part of `Tracking` that makes a pusher wait for room (rule 13).
#include "engine/base/scope_exit.hpp"
#include "engine/run/capture.hpp"
#include "engine/run/core.hpp"
#include "engine/run/interpreter.hpp"

namespace rwflow::detail {
namespace {

// Whether its body has started and not returned, or its work is on a GPU. Relaxed: `Slack` looks twice.
bool is_under_way(const Operation& operation) noexcept {
    const std::uint64_t status = operation.status.load(std::memory_order_relaxed);
    if (StartStamp{status}.valid()) {
        return true;
    }
    if (!operation.has(has_extras) || !StartStamp{operation.extras->started.load(std::memory_order_relaxed)}.valid()) {
        return false;
    }
    const bool is_unsettled = status == operation.seq;
    return !is_unsettled || operation.extras->unfinished_parts.load(std::memory_order_relaxed) == 2;
}

}  // namespace

Survey Tracking::survey() const {
    core_.waiting.index_blocked();
    Survey found{.last_seq = shards_.last_seq()};
    shards_.for_each_live([&](const Operation& operation) {
        if (operation.kind == Kind::body && !operation.ended()) {
            ++found.pending;
            found.pending_to_horizon += operation.seq <= core_.back_pressure.horizon() ? 1 : 0;
            found.body_runs |= is_under_way(operation) && operation.starved.load(std::memory_order_relaxed) == 0 &&
                               !core_.waiting.is_blocked(operation);
        }
        return true;
    });
    return found;
}

// Returns with the lock held.
[[gnu::noinline]] bool Tracking::admit(Edit& edit, std::size_t bytes, PushMode mode) {
    BackPressure& pressure = core_.back_pressure;
    const bool exempt = Frame::current != nullptr || mode >= PushMode::replayed;
    const auto has_room = [&] { return pressure.has_room(edit.graph().index, shards_.size(), bytes); };
    if (!exempt) {
        edit.widen();
    }
    for (;; edit.lock()) {
        require_open(edit);
        if (exempt || has_room()) {
            return true;
        }
        if (mode == PushMode::try_push) {
            return false;
        }
        if (pressure.note_refusal()) {
            pressure.adjust_limits(survey());
        }
        Signal signal;
        pressure.enlist(signal);
        const ScopeExit delist{[&] { pressure.delist(signal); }};
        if (has_room()) {  // The limits may have grown, or the last operation ended before it could see us.
            return true;
        }
        const Errands errands = core_.waiting.errands();
        edit.unlock();
        if (Interpreter::current != nullptr) {
            Interpreter::current->before_sleep();
        }
        const ProbedSpan span{core_, trace::Event::throttle};
        const auto now = Clock::now();
        core_.executor().wait_for_room(signal, std::min(errands.run(), now + tuning::throttle_tick));
        core_.counts.throttled.fetch_add((Clock::now() - now).count(), std::memory_order_relaxed);
    }
}

void Tracking::wait_for_room(std::size_t new_bytes) {
    if (new_bytes != 0 && core_.back_pressure.may_lack(new_bytes) && Capture::of(core_) == nullptr) {
        Edit edit{*this};
        admit(edit, core_.back_pressure.demand(0, new_bytes), PushMode::push);
    }
}

}  // namespace rwflow::detail
