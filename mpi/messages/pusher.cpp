#include "mpi/messages/pusher.hpp"

#include "engine/base/scope_exit.hpp"

namespace rwflow::detail::net {

void Pusher::change_thread() {
    Wire::check_thread("use the Communicator");
    const std::lock_guard guard{wait_mutex_};
    thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    step_ = {};
    has_changed_ = true;
}

void Pusher::set_drive(Drive drive) {
    const std::lock_guard guard{drive_mutex_};
    drive_ = std::move(drive);
}

// Ending a transfer may push, and so meet back-pressure or run a body that waits.
Deadline Pusher::drive(bool afresh) {
    const std::lock_guard guard{drive_mutex_};
    if (!drive_ || driving_ || !is_for_this_thread()) {
        return never;
    }
    driving_ = true;
    const ScopeExit leave{[&] { driving_ = false; }};
    return drive_(afresh);
}

Deadline Pusher::run() { return drive(begins_wait_.exchange(false, std::memory_order_relaxed)); }

void Pusher::note_wait(Ref step, bool begins) noexcept {
    const std::lock_guard guard{wait_mutex_};
    if (begins && is_for_this_thread()) {
        step_ = step;
        waits_since_ = Clock::now();
        begins_wait_.store(true, std::memory_order_relaxed);
    } else if (step_.seq == step.seq) {
        step_ = {};
    }
}

Stance Pusher::stance() {
    // Read first: a transfer that starts later then looks like a `Completion` of the program's, and not the reverse.
    const int transfers = open_transfers.load();
    int unsettled = 0;
    bool has_other_hope = false;
    const auto is_held = [&](const Operation& each) {
        const bool is_open = each.status.load(std::memory_order_acquire) == each.seq;
        if (each.kind == Kind::hold) {
            has_other_hope |= each.successor_count() != 0;
            return is_open;
        }
        has_other_hope |= each.starved.load(std::memory_order_relaxed) != 0;  // The budget may yet refuse it.
        const bool has_returned =
            is_open && each.has(has_extras) && each.extras->unfinished_parts.load(std::memory_order_acquire) == 1;
        unsettled += has_returned ? 1 : 0;
        return has_returned;
    };
    Stance stance = Stance::moving;
    core_.waiting.with_standstill(is_held, [&](const Standstill& found) {
        if (found.anything_moves) {
            return;
        }
        const std::lock_guard guard{wait_mutex_};
        const bool is_alone = waits_in_call || (!has_changed_ && Clock::now() - waits_since_ >= tuning::lone_patience);
        const bool is_hopeless = is_alone && !has_other_hope && unsettled == transfers;
        stance = !step_.pending() ? Stance::still : is_hopeless ? Stance::hopeless : Stance::blocked;
    });
    return stance;
}

}  // namespace rwflow::detail::net
