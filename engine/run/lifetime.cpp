// Starting an engine, and shutting it down (rule 15).
#include <stdexcept>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/settings.hpp"
#include "engine/determinism/journal.hpp"
#include "engine/observe/probe.hpp"
#include "engine/run/caller_executor.hpp"
#include "engine/run/core.hpp"
#include "engine/run/threaded_executor.hpp"
#include "engine/run/watchdog.hpp"

namespace rwflow::detail {
namespace {

using namespace std::chrono_literals;

Placement place(const Options& options) {
    if (options.schedule == Schedule::threaded) {
        return place_workers(options.workers, options.pinning);
    }
    Placement alone;
    alone.workers.resize(1);
    return alone;
}

std::unique_ptr<Journal> make_journal() {
    auto session = schedule_session();
    const bool needed = session != nullptr && (session->records || session->plan.names_events());
    return needed ? std::make_unique<Journal>(std::move(session)) : nullptr;
}

}  // namespace

Core::Core(const Options& chosen)
    : options{resolve_options(chosen)},
      log{options},
      granted_cpus{detail::granted_cpus()},
      placement_{place(options)},
      journal_{make_journal()},  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of the member.
      runs_on_callers_{options.schedule != Schedule::threaded},
      follows_pushes_{runs_on_callers_ || journal_ != nullptr},
      back_pressure_{options, workers()},
      shards_{expected_backlog(), !follows_pushes_ && !injects_faults && !Probe::is_wanted(options)} {
    executor_ = make_executor();
    probe = Probe::is_wanted(options) ? std::make_unique<Probe>(*this) : nullptr;
    watchdog_ = options.watchdog.count() > 0 ? std::make_unique<Watchdog>(*this) : nullptr;
    if (!placement_.warning.empty()) {
        log.write(LogLevel::warning, placement_.warning);
    }
    join_forks();
}

Core::~Core() {
    leave_forks();
    shards_.sweep();
}

std::unique_ptr<Executor> Core::make_executor() {
    if (options.schedule == Schedule::threaded) {
        return std::make_unique<ThreadedExecutor>(*this, placement_);
    }
    return std::make_unique<CallerExecutor>(*this, journal_.get());
}

void Core::start() {
    self_ = weak_from_this();
    try {
        Edit edit{*this};
        require_open(edit);
    } catch (...) {
        executor_->stop();
        throw;
    }
}

void Core::shutdown(Deadline fail_at) {
    if (const Frame* frame = Frame::find(*this)) {
        throw Deadlock{"cannot shut down or destroy an engine inside its own operation " + frame->operation.describe()};
    }
    Edit edit{*this};
    const std::vector<Ref> own_holds = holds_of_this_thread();
    edit.unlock();
    for (const Ref hold : own_holds) {
        settle(*hold.operation, hold.seq, nullptr);  // Or the writers behind it could never run.
    }
    if (fail_at == never) {
        executor_->note_draining();
    }
    std::chrono::duration<double> log_period = 100ms;
    Deadline log_at = deadline_after(log_period);
    while (!try_close()) {
        const bool failing = has_passed(fail_at);
        if (failing) {
            for (const Ref each : unsettled_completions(true)) {
                settle(
                    *each.operation, each.seq,
                    std::make_exception_ptr(Abandoned{"the engine was shut down before its Completion was settled"}));
            }
        }
        // Operations that start later may bring new `Completion`s.
        Scope scope{.with_holds = true};
        await_ended(scope, given_up_shutdown_, failing ? deadline_after(100us) : std::min(log_at, fail_at));
        if (!failing && has_passed(log_at)) {
            log_period *= log_unsettled_completions() ? 4 : 1;
            log_at = deadline_after(log_period);
        }
    }
    if (watchdog_ != nullptr) {
        watchdog_->stop();
    }
    if (probe != nullptr) {
        probe->note_thread_times();
    }
    executor_->stop();
    if (probe != nullptr) {
        probe->finish();
    }
    end_journal();
}

bool Core::try_close() {
    const Edit edit{*this};
    if (shards_.sweep()) {
        return false;
    }
    state_ = State::closed;
    return true;
}

std::vector<Ref> Core::unsettled_completions(bool refuse_pushes) {
    const Edit edit{*this};
    if (refuse_pushes && state_ == State::open) {
        state_ = State::closing;
    }
    std::vector<Ref> found;
    shards_.for_each_live([&](Operation& operation) {
        if (operation.ticket.load(std::memory_order_relaxed) == operation.seq) {
            found.push_back({&operation, operation.seq});
        }
        return true;
    });
    return found;
}

bool Core::log_unsettled_completions() {
    const std::vector<Ref> unsettled = unsettled_completions(false);
    if (unsettled.empty()) {
        return false;
    }
    std::string message = "the engine is stopping, and waits for the Completion of:";
    {
        const Edit edit{*this};
        for (const Ref each : std::span{unsettled}.first(std::min(unsettled.size(), Failures::max_listed))) {
            message += each.pending() ? "\n  operation " + each.operation->describe() : "";
        }
    }
    if (unsettled.size() > Failures::max_listed) {
        message += "\n  and " + std::to_string(unsettled.size() - Failures::max_listed) + " more";
    }
    log.write(LogLevel::warning, message + "\n  Settle them, or call Engine::shutdown with a timeout.");
    return true;
}

void Core::log_unseen_errors() {
    if (const auto error = failures_.take_unseen({})) {
        log.write(LogLevel::error, std::string{"nobody waited for this error: "} + error->what());
    }
}

}  // namespace rwflow::detail
