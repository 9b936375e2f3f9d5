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

const CallerExecutor::Suspended* CallerExecutor::next_to_resume() const noexcept {
    const auto found = std::ranges::find_if(suspended_, [](const Suspended& each) { return each.signal->raised(); });
    return found != suspended_.end() ? &*found : nullptr;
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
    changed_.notify_all();
    if (std::exchange(watchdog_idle_, false)) {
        watchdog_.notify_one();
    }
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
    note_call();
    ++held_;
    while (true) {
        // With several callers, the one that has the turn may be in a body that waits for this one.
        changed_.wait(lock, [&] { return callers_turn() || !reproducible_; });
        if (!callers_turn() || !runs_more_now()) {
            return;
        }
        run_one(lock, runner);
    }
}

bool CallerExecutor::wait(Signal& signal, Deadline deadline) noexcept {
    constexpr unsigned ops_per_clock_reading = 1024;  // A timeout should seldom decide the order.
    Runner runner{*this};
    Lock lock{mutex_};
    note_call();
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
    }
    return signal.raised();
}

void CallerExecutor::raise(Signal& signal) noexcept {
    const Lock lock{mutex_};
    if (Frame::of(core_) == nullptr && running_ == 0) {
        note_call();
    }
    signal.raise();
    changed_.notify_all();
}

Operation* CallerExecutor::take_dependency(Runner& /*runner*/, const Operation& step) noexcept {
    const Lock lock{mutex_};
    // What the body has just pushed is at the end.
    for (std::size_t back = 1; back <= std::min(ready_.size(), tuning::help_candidates); ++back) {
        if (leads_to(ready_[ready_.size() - back], step)) {
            return &ready_.take(ready_.size() - back);
        }
    }
    return nullptr;
}

void CallerExecutor::suspend(Runner& /*runner*/, Signal& signal) {
    const Lock lock{mutex_};
    const std::uint64_t id = ++suspensions_;
    spares_.run([this, id](int index) { stand_in(index, id); });
    suspended_.push_back({id, &signal});
    --running_;
    changed_.notify_all();
}

void CallerExecutor::stand_in(int index, std::uint64_t id) noexcept {
    Runner runner{*this, index};
    Lock lock{mutex_};
    const auto needed = [&] { return std::ranges::binary_search(suspended_, id, {}, &Suspended::id); };
    while (true) {
        changed_.wait(lock, [&] { return !needed() || (!ready_.empty() && turn_is_free()); });
        if (!needed()) {
            return;
        }
        run_one(lock, runner);
    }
}

void CallerExecutor::resume(Runner& /*runner*/, Signal& signal) noexcept {
    Lock lock{mutex_};
    if (signal.raised()) {
        changed_.wait(lock, [&] { return running_ == 0 && next_to_resume()->signal == &signal; });
    } else if (running_ != 0 || !ready_.empty()) {
        reproducible_ = false;  // A timeout is not made to wait for its turn.
    }
    std::erase_if(suspended_, [&](const Suspended& each) { return each.signal == &signal; });
    ++running_;
    changed_.notify_all();
}

// Rule 5: a program may wait for held work outside the engine, on a latch say, and must not hang for it.
void CallerExecutor::watch(int index) noexcept {
    const auto patience = 4 * std::chrono::duration<double>{core_.options.stall_interval};
    Runner runner{*this, index};
    Lock lock{mutex_};
    while (!stopping_) {
        watchdog_idle_ = ready_.empty();
        watchdog_.wait(lock, [&] { return stopping_ || !watchdog_idle_; });
        const std::uint64_t calls = calls_;
        const bool was_free = callers_turn();
        watchdog_.wait_until(lock, std::min(deadline_after(patience), never - std::chrono::hours{1}),
                             [&] { return stopping_; });
        const auto stalled = [&] { return calls_ == calls && callers_turn() && !ready_.empty(); };
        if (was_free && stalled() && std::exchange(reproducible_, false) && seeded_) {
            lock.unlock();
            core_.log.write(LogLevel::warning,
                            "the program has stalled outside the engine, so the operations that were held back "
                            "run now; the seed no longer reproduces this run");
            lock.lock();
        }
        while (was_free && stalled()) {
            run_one(lock, runner);
        }
    }
}

void CallerExecutor::run_loop(Runner& /*runner*/, Loop& loop) { loop.run_range(loop.first, loop.last); }

}  // namespace rwflow::detail
