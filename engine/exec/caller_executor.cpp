#include "engine/exec/caller_executor.hpp"

#include "engine/core/core.hpp"
#include "engine/exec/loop.hpp"

namespace rwflow::detail {

CallerExecutor::CallerExecutor(Core& core, std::optional<std::uint64_t> seed)
    : core_{core}, seeded_{seed.has_value()}, spares_{core}, random_state_{seed.value_or(0)} {
    ready_.reserve(core.expected_backlog());
}

void CallerExecutor::start() {
    if (!watching_) {
        spares_.run([this](int index) { watch(index); });
        watching_ = true;
    }
}

void CallerExecutor::stop() noexcept {
    const std::lock_guard guard{stop_mutex_};
    {
        const Lock lock{mutex_};
        stopping_ = true;
        watchdog_.notify_one();
    }
    spares_.join();
}

bool CallerExecutor::reproducible() const noexcept {
    const Lock lock{mutex_};
    return reproducible_;
}

// The order of two threads' calls is a matter of timing.
void CallerExecutor::note_call() noexcept {
    ++calls_;
    if (caller_ == std::thread::id{}) {
        caller_ = std::this_thread::get_id();
    } else if (caller_ != std::this_thread::get_id() && std::exchange(reproducible_, false)) {
        changed_.notify_all();
    }
}

// SplitMix64: the standard library's distributions differ from one implementation to the next.
std::uint64_t CallerExecutor::draw() noexcept {
    std::uint64_t value = random_state_ += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27U)) * 0x94d049bb133111eb;
    return value ^ (value >> 31U);
}

void CallerExecutor::note_work() noexcept {
    changed_.notify_all();
    if (std::exchange(watchdog_idle_, false)) {
        watchdog_.notify_one();
    }
}

void CallerExecutor::enter() noexcept {
    note_call();
    ++callers_;
    changed_.notify_all();
}

void CallerExecutor::leave() noexcept {
    --callers_;
    ++calls_;
}

const Signal* CallerExecutor::next_to_resume() const noexcept {
    const auto found = std::ranges::find_if(suspended_, &Signal::raised);
    return found != suspended_.end() ? *found : nullptr;
}

bool CallerExecutor::turn_is_free() const noexcept { return running_ == 0 && next_to_resume() == nullptr; }

bool CallerExecutor::callers_turn() const noexcept { return turn_is_free() && (suspended_.empty() || ready_.empty()); }

void CallerExecutor::submit(std::span<Operation* const> ready, Runner* from, Source /*source*/) noexcept {
    const Lock lock{mutex_};
    if (from == nullptr) {
        note_call();
    }
    for (Operation* operation : ready) {
        ready_.push(*operation, 0);
    }
    note_work();
}

void CallerExecutor::run_one(Lock& lock, Runner& runner) noexcept {
    Operation& operation = ready_.take(seeded_ ? draw() % ready_.size() : 0);
    held_ -= held_ > 0 ? 1 : 0;
    ++running_;
    lock.unlock();
    core_.run_and_submit(operation, runner, Source::released);
    lock.lock();
    --running_;
    changed_.notify_all();
}

// The seeded executor mostly holds work back, past later pushes: that is where a missing access shows.
bool CallerExecutor::runs_more_now() noexcept {
    return !ready_.empty() && (!seeded_ || held_ > tuning::seeded_window || draw() % 4 == 0);
}

void CallerExecutor::after_push() noexcept {
    Runner runner{*this};
    Lock lock{mutex_};
    enter();
    ++held_;
    while (true) {
        // With several callers, the one that has the turn may be in a body that waits for this one.
        changed_.wait(lock, [&] { return callers_turn() || !reproducible_; });
        if (!callers_turn() || !runs_more_now()) {
            leave();
            return;
        }
        run_one(lock, runner);
    }
}

bool CallerExecutor::wait(Signal& signal, Deadline deadline) noexcept {
    constexpr unsigned ops_per_clock_reading = 1024;  // A timeout should seldom decide the order.
    Runner runner{*this};
    Lock lock{mutex_};
    enter();
    const auto done = [&] { return signal.raised() && (callers_turn() || !reproducible_); };
    const auto can_go_on = [&] { return done() || (callers_turn() && !ready_.empty()); };
    for (unsigned count = 1; !done(); ++count) {
        if (count % ops_per_clock_reading == 0 && has_passed(deadline)) {
            break;
        }
        if (deadline == never) {
            changed_.wait(lock, can_go_on);
        } else if (!can_go_on() && (has_passed(deadline) || !changed_.wait_until(lock, deadline, can_go_on))) {
            break;
        }
        if (!done()) {
            run_one(lock, runner);
        }
    }
    if (!done() && (!callers_turn() || !ready_.empty())) {
        reproducible_ = false;
        changed_.notify_all();
    }
    leave();
    return signal.raised();
}

void CallerExecutor::raise(Signal& signal) noexcept {
    const Lock lock{mutex_};
    if (running_ == 0) {
        note_call();
    }
    signal.raise();
    note_work();
}

Operation* CallerExecutor::take_dependency(Runner& /*runner*/, const Operation& step) noexcept {
    const Lock lock{mutex_};
    return ready_.take_dependency(step);
}

void CallerExecutor::suspend(Runner& /*runner*/, Signal& signal, bool own_signal) {
    const Lock lock{mutex_};
    if (idle_stand_ins_ == 0) {
        spares_.run([this](int index) { stand_in(index); });
        ++idle_stand_ins_;
    }
    suspended_.push_back(&signal);
    reproducible_ &= own_signal;
    --running_;
    changed_.notify_all();
}

void CallerExecutor::stand_in(int index) noexcept {
    Runner runner{*this, index};
    Lock lock{mutex_};
    while (true) {
        changed_.wait(lock, [&] { return suspended_.empty() || (!ready_.empty() && turn_is_free() && attended()); });
        --idle_stand_ins_;
        if (suspended_.empty()) {
            return;
        }
        run_one(lock, runner);
        if (idle_stand_ins_ != 0) {
            return;
        }
        ++idle_stand_ins_;
    }
}

void CallerExecutor::resume(Runner& /*runner*/, Signal& signal) noexcept {
    Lock lock{mutex_};
    if (signal.raised()) {
        changed_.wait(lock, [&] { return running_ == 0 && next_to_resume() == &signal && attended(); });
    } else if (running_ != 0 || !ready_.empty() || callers_ == 0) {
        reproducible_ = false;  // A timeout is not made to wait for its turn.
    }
    std::erase(suspended_, &signal);
    ++running_;
    changed_.notify_all();
}

// Rule 5: a program may wait for held work outside the engine, on a latch say, and must not hang for it.
void CallerExecutor::watch(int index) noexcept {
    const auto patience = 4 * std::chrono::duration<double>{core_.options.stall_interval};
    const auto holds_work = [&] { return !ready_.empty() || next_to_resume() != nullptr; };
    Runner runner{*this, index};
    Lock lock{mutex_};
    while (!stopping_) {
        watchdog_idle_ = !holds_work();
        watchdog_.wait(lock, [&] { return stopping_ || !watchdog_idle_; });
        const std::uint64_t calls = calls_;
        watchdog_.wait_until(lock, std::min(deadline_after(patience), never - std::chrono::hours{1}),
                             [&] { return stopping_; });
        if (calls_ == calls && callers_ == 0 && holds_work() && reproducible_) {
            reproducible_ = false;
            lock.unlock();
            core_.log.write(seeded_ ? LogLevel::warning : LogLevel::debug,
                            "the program has stalled outside the engine, so the operations that were held back "
                            "run now; the seed no longer reproduces this run");
            lock.lock();
            changed_.notify_all();
        }
        while (calls_ == calls && !reproducible_ && callers_turn() && !ready_.empty()) {
            run_one(lock, runner);
        }
    }
}

void CallerExecutor::run_loop(Runner& /*runner*/, Loop& loop) { loop.run_range(loop.first, loop.last); }

}  // namespace rwflow::detail
