#include "engine/determinism/caller_executor.hpp"

#include "engine/base/scope_exit.hpp"
#include "engine/determinism/journal.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {

CallerExecutor::CallerExecutor(Core& core, const Journal* journal)
    : core_{core},
      journal_{journal},
      planned_{journal != nullptr && journal->session->plan.names_events()},
      spares_{core},
      ready_{journal != nullptr && planned_              ? make_planned_picker(*journal)
             : core.options.schedule == Schedule::seeded ? make_seeded_picker(core.options.seed)
                                                         : make_serial_picker(core.expected_backlog())} {}

void CallerExecutor::start() {
    if (!watching_) {
        spares_.run([this](int index) { watch(index); });
        watching_ = true;
    }
}

void CallerExecutor::stop() noexcept {
    if (planned_) {
        Lock lock{mutex_};
        ready_->note_end();
        advance(lock, nullptr);
    }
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

void CallerExecutor::lose_order(const char* cause, bool relax) noexcept {
    if (journal_ != nullptr && (reproducible_ || (relax && !relaxed_))) {
        journal_->note(cause);
    }
    reproducible_ = false;
    if (relax && !std::exchange(relaxed_, true)) {
        announce();
    }
}

// The order of two threads' calls is a matter of timing. But a plan can wait for a thread that only hands in work.
void CallerExecutor::note_call(bool takes_turns) noexcept {
    ++calls_;
    if (caller_ == std::thread::id{}) {
        caller_ = std::this_thread::get_id();
    } else if (caller_ != std::this_thread::get_id()) {
        lose_order("a second thread pushes, waits or settles a Completion, so timing decides a part of the order",
                   takes_turns || !planned_);
        if (takes_turns) {
            ready_->note_second_caller();
        }
    }
}

void CallerExecutor::note_work() noexcept {
    announce();
    if (std::exchange(watchdog_idle_, false)) {
        watchdog_.notify_one();
    }
}

void CallerExecutor::enter() noexcept {
    note_call(true);
    ++callers_;
    announce();
}

void CallerExecutor::leave() noexcept {
    --callers_;
    ++calls_;
}

// Of the bodies whose waits have ended, only the next is woken: there may be thousands.
void CallerExecutor::announce() noexcept {
    changed_.notify_all();
    if (!woken_.empty()) {
        woken_.begin()->second->turn.notify_one();
    }
}

void CallerExecutor::note_raised(const Signal& signal) noexcept {
    if (const auto found = suspended_.find(&signal); found != suspended_.end()) {
        woken_.emplace(found->second.number, &found->second);
    }
}

bool CallerExecutor::turn_is_free() const noexcept { return running_ == 0 && woken_.empty(); }

bool CallerExecutor::callers_turn() const noexcept { return turn_is_free() && (suspended_.empty() || !has_next()); }

void CallerExecutor::submit(std::span<Operation* const> ready, Runner* from, Source /*source*/) noexcept {
    const Lock lock{mutex_};
    if (from == nullptr) {
        note_call(false);
    }
    for (Operation* operation : ready) {
        is_resumption(*operation) ? resumptions_.push_back(operation) : ready_->add(*operation);
    }
    note_work();
}

Operation& CallerExecutor::take() noexcept {
    if (resumptions_.empty()) {
        return ready_->take();
    }
    Operation& first = *resumptions_.front();
    resumptions_.pop_front();
    return first;
}

void CallerExecutor::run_one(Lock& lock, Runner& runner) noexcept {
    Operation& operation = take();
    const int unsettled = journal_ != nullptr ? journal_->unsettled_completions.load() : 0;
    ++running_;
    lock.unlock();
    core_.running.run_and_submit(operation, runner, Source::released);
    lock.lock();
    if (journal_ != nullptr) {
        await_completion(lock, unsettled);
    }
    --running_;
    announce();
}

// A schedule has no event for the end of an asynchronous operation, so where it can, that follows the start at once.
// But the program may settle it only later, and must not pay for that each time.
void CallerExecutor::await_completion(Lock& lock, int unsettled_before) noexcept {
    using namespace std::chrono_literals;
    const Deadline limit = Clock::now() + std::min(core_.options.stall_interval, 250ms);
    while (awaits_completions_ && journal_->unsettled_completions > unsettled_before) {
        changed_.wait_for(lock, 100us);
        awaits_completions_ = !has_passed(limit);
    }
}

// A body that waits would bury the caller under it. So if the plan has the caller go on meanwhile, it runs elsewhere.
// A task that is resumed may have to wait for its turn in the plan.
void CallerExecutor::run_for_caller(Lock& lock, Runner& runner) noexcept {
    if (resumptions_.empty() ? ready_->next_outlasts_call() : planned_) {
        const auto job = [this, operation = &take()](int index) {
            Runner own{*this, index};
            core_.running.run_and_submit(*operation, own, Source::released);
            const Lock again{mutex_};
            --running_;
            announce();
        };
        try {
            spares_.run(job);
            ++running_;
        } catch (const std::exception& error) {
            die(error.what(), __FILE__, __LINE__);
        }
        return;
    }
    ++buried_;
    run_one(lock, runner);
    --buried_;
}

// Lets those go on whose turn has come with `event`, or with a divergence.
void CallerExecutor::advance(Lock& lock, const ScheduleEvent* event) noexcept {
    if (!planned_) {
        return;
    }
    if (event != nullptr) {
        ready_->note_event(*event);
    }
    stuck_since_ = never;
    std::erase_if(parked_, [&](const auto& body) {
        return ready_->lets_body_go_on(body.first->id) && (body.second->raise(), note_raised(*body.second), true);
    });
    announce();
    if (!ready_->divergence().empty() && !std::exchange(diverged_, true)) {
        reproducible_ = false;
        const std::string message = "the run has diverged from its schedule: " + ready_->divergence();
        journal_->note(message);
        if (!journal_->session->quiet) {
            lock.unlock();
            core_.log.write(LogLevel::error, message + "\n  The rest runs in push order.");
            lock.lock();
        }
    }
}

// The caller has the turn, and the plan allows nothing. Only a `Completion`, a timeout or another thread can still
// change that.
void CallerExecutor::await_plan(Lock& lock, Deadline deadline, bool timed) noexcept {
    const auto now = Clock::now();
    stuck_since_ = std::min(stuck_since_, now);
    const auto patience = 8 * std::chrono::duration<double>{core_.options.stall_interval};
    if ((timed || journal_->unsettled_completions > 0 || ready_->spans_threads()) && now - stuck_since_ < patience) {
        changed_.wait_until(lock, std::min<Deadline>(deadline, now + tuning::throttle_tick));
    } else {
        ready_->give_up();
        advance(lock, nullptr);
    }
}

void CallerExecutor::after_call(Call call, const ScheduleEvent& event) noexcept {
    if (call == Call::wait && !planned_) {
        return;  // Recording changes no order.
    }
    Runner runner{*this};
    Lock lock{mutex_};
    enter();
    while (true) {
        // With several callers, the one that has the turn may be in a body that waits for this one.
        changed_.wait(lock, [&] { return callers_turn() || relaxed_; });
        if (awaits_turns_ && ready_->spans_threads()) {
            const auto patience =
                std::min<std::chrono::milliseconds>(core_.options.stall_interval, std::chrono::seconds{1});
            const bool in_time = changed_.wait_for(lock, 4 * patience, [&] { return callers_turn(); });
            awaits_turns_ &= in_time;
        }
        if (!callers_turn() || (resumptions_.empty() && ready_->lets_host_go_on(call, event.id))) {
            break;
        }
        has_next() ? run_for_caller(lock, runner) : await_plan(lock, never, false);
    }
    leave();
    advance(lock, call != Call::refused_push ? &event : nullptr);
}

void CallerExecutor::after_wait_in_body(const ScheduleEvent& event) {
    Lock lock{mutex_};
    if (!ready_->lets_body_go_on(event.id) && core_.own_runner() != nullptr) {
        Signal turn;
        parked_.emplace_back(&event, &turn);
        lock.unlock();
        const ScopeExit unpark{[&] {
            lock.lock();
            std::erase(parked_, std::pair{&event, &turn});
        }};
        core_.waiting.sleep(turn, never);
    }
    advance(lock, &event);
}

void CallerExecutor::note_event(const ScheduleEvent& event) noexcept {
    Lock lock{mutex_};
    advance(lock, &event);
}

void CallerExecutor::note_wait(Graph& graph, Operation& step) {
    const Lock lock{mutex_};
    ready_->note_wait(graph, step);
}

void CallerExecutor::note_draining() noexcept {
    const Lock lock{mutex_};
    draining_ = true;
}

bool CallerExecutor::wait(Signal& signal, Deadline deadline) noexcept { return wait(signal, deadline, false); }

void CallerExecutor::wait_for_room(Signal& signal, Deadline deadline) noexcept { wait(signal, deadline, true); }

// A patient wait heeds its deadline only while nothing runs or can run.
bool CallerExecutor::wait(Signal& signal, Deadline deadline, bool patient) noexcept {
    constexpr unsigned ops_per_clock_reading = 1024;  // A timeout should seldom decide the order.
    Runner runner{*this};
    Lock lock{mutex_};
    enter();
    patient |= draining_;
    const auto done = [&] { return signal.raised() && (callers_turn() || relaxed_); };
    const auto can_go_on = [&] { return done() || (callers_turn() && has_work()); };
    for (unsigned count = 1; !done(); ++count) {
        const bool strict = patient && !relaxed_;
        if (!strict && count % ops_per_clock_reading == 0 && has_passed(deadline)) {
            break;
        }
        if (deadline == never) {
            changed_.wait(lock, can_go_on);
        } else if (!can_go_on() && (has_passed(deadline) || !changed_.wait_until(lock, deadline, can_go_on))) {
            // A body on another thread may be waiting for this one, so even patience has an end.
            const auto patience = 4 * std::chrono::duration<double>{core_.options.stall_interval};
            const auto turn_is_back = [&] { return callers_turn() || relaxed_; };
            const Deadline limit = std::min(deadline_after(patience), never - std::chrono::hours{1});
            if (!strict || !changed_.wait_until(lock, limit, turn_is_back) || !can_go_on()) {
                break;
            }
        }
        if (done()) {
            break;
        }
        if (has_next()) {
            run_for_caller(lock, runner);
            continue;
        }
        await_plan(lock, deadline, deadline != never && !patient);
        if (has_passed(deadline) && !has_next()) {
            break;
        }
    }
    if (!done() && (!callers_turn() || has_next())) {
        lose_order("a timeout has cut work short");
    } else if (done() && suspended_.empty() && !patient) {
        ready_->note_waits_ended();
    }
    leave();
    return signal.raised();
}

void CallerExecutor::raise(Signal& signal) noexcept {
    const Lock lock{mutex_};
    if (running_ == 0) {
        note_call(false);
    }
    signal.raise();
    note_raised(signal);
    note_work();
}

Operation* CallerExecutor::take_dependency(Runner& /*runner*/, const Operation& step) noexcept {
    const Lock lock{mutex_};
    return ready_->take_dependency(step);
}

void CallerExecutor::suspend(Runner& /*runner*/, Signal& signal, bool own_signal) {
    const Lock lock{mutex_};
    if (idle_substitutes_ == 0) {
        spares_.run([this](int index) { serve_as_substitute(index); });
        ++idle_substitutes_;
    }
    suspended_[&signal].number = ++suspensions_;
    if (signal.raised()) {
        note_raised(signal);
    }
    // Each holds a thread. In push order, what they wait for runs before any more of them start.
    if (constexpr std::size_t most_suspended = 32; !planned_ && suspended_.size() > most_suspended) {
        ready_->note_stall();
    }
    if (!own_signal) {
        lose_order("a body waits for another engine");
    }
    --running_;
    announce();
}

void CallerExecutor::serve_as_substitute(int index) noexcept {
    Runner runner{*this, index};
    Lock lock{mutex_};
    while (true) {
        const auto is_needed = [&] { return has_next() || (has_work() && buried_ >= std::max(callers_, 1)); };
        changed_.wait(lock, [&] { return suspended_.empty() || (is_needed() && turn_is_free() && attended()); });
        if (!suspended_.empty() && !has_next()) {  // No caller is free to see that the plan is stuck.
            await_plan(lock, never, false);
            continue;
        }
        --idle_substitutes_;
        if (suspended_.empty()) {
            return;
        }
        run_one(lock, runner);
        if (idle_substitutes_ != 0) {
            return;
        }
        ++idle_substitutes_;
    }
}

void CallerExecutor::resume(Runner& /*runner*/, Signal& signal) noexcept {
    Lock lock{mutex_};
    Suspended& self = suspended_.find(&signal)->second;
    if (signal.raised()) {
        note_raised(signal);  // Another engine raises it without telling this one.
        self.turn.wait(lock, [&] { return running_ == 0 && woken_.begin()->second == &self && attended(); });
    } else if (running_ != 0 || has_next() || callers_ == 0) {
        lose_order("a timeout has cut work short");  // It is not made to wait for its turn.
    }
    woken_.erase(self.number);
    suspended_.erase(&signal);
    ++running_;
    announce();
}

// Rule 5: a program may wait for held work outside the engine, on a latch say, and must not hang for it.
void CallerExecutor::watch(int index) noexcept {
    const auto patience = 4 * std::chrono::duration<double>{core_.options.stall_interval};
    const auto holds_work = [&] { return !ready_->empty() || !resumptions_.empty() || !woken_.empty(); };
    Runner runner{*this, index};
    Lock lock{mutex_};
    while (!stopping_) {
        watchdog_idle_ = !holds_work();
        watchdog_.wait(lock, [&] { return stopping_ || !watchdog_idle_; });
        const std::uint64_t calls = calls_;
        watchdog_.wait_until(lock, std::min(deadline_after(patience), never - std::chrono::hours{1}),
                             [&] { return stopping_; });
        if (calls_ == calls && callers_ == 0 && holds_work()) {
            const bool holds_back = planned_ || core_.options.schedule == Schedule::seeded;
            const bool first = reproducible_;
            if (journal_ != nullptr && !std::exchange(stalled_, true)) {
                journal_->note("the program stalls outside the engine, and from then on nothing is held back");
            }
            reproducible_ = false;
            relaxed_ = true;
            ready_->note_stall();
            advance(lock, nullptr);
            if (first) {
                lock.unlock();
                core_.log.write(holds_back ? LogLevel::warning : LogLevel::debug,
                                "the program has stalled outside the engine, so the operations that were held back "
                                "run now; the schedule no longer reproduces this run");
                lock.lock();
            }
            announce();
        }
        while (calls_ == calls && relaxed_ && callers_turn() && has_next()) {
            run_for_caller(lock, runner);
        }
        runner.scratch.trim();
    }
}

void CallerExecutor::run_loop(Runner& /*runner*/, Loop& loop) { loop.run_range(loop.first, loop.last); }

}  // namespace rwflow::detail
