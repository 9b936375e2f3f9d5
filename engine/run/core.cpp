// Starting an engine, and shutting it down (rule 15).
#include "engine/run/core.hpp"

#include <stdexcept>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/write_back.hpp"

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

std::optional<Suspect> name_suspect(const Operation& operation, const Gpu& gpu) {
    return operation.gpu() == &gpu ? std::optional{Suspect{operation.seq, operation.describe()}} : std::nullopt;
}

}  // namespace

Core::Core(Options resolved, std::unique_ptr<Assembly> (*assemble)(Core& core))
    : options{std::move(resolved)},
      log{options},
      granted_cpus{detail::granted_cpus()},
      gpus{options, [this](Gpu& gpu) { executor().attach(gpu); }, name_suspect},
      placement{place(options)},
      assembly{assemble(*this)},
      back_pressure{options, workers()},
      tracking{*this, !runs_on_callers && !assembly->needs_probe()} {
    running.set_executor(assembly->make_executor());
    probe = assembly->make_probe();
    if (!placement.warning.empty()) {
        log.write(LogLevel::warning, placement.warning);
    }
    join_forks();
}

Core::~Core() {
    leave_forks();
    shards().sweep();
}

void Core::start() {
    os::watch_for_exit();
    try {
        tracking.open();
    } catch (...) {
        executor().stop();
        throw;
    }
}

void Core::shutdown(Deadline fail_at) {
    if (const Frame* frame = Frame::find(*this)) {
        throw Deadlock{"cannot shut down or destroy an engine inside its own operation " + frame->operation.describe()};
    }
    Edit edit{tracking};
    const std::vector<Ref> own_holds = tracking.holds_of_caller();
    edit.unlock();
    for (const Ref hold : own_holds) {
        running.settle(*hold.operation, hold.seq, nullptr);  // Or the writers behind it could never run.
    }
    if (fail_at == never) {
        executor().note_draining();
        if (os::is_exiting()) {
            abandon_stalled_completions();
        }
    }
    std::chrono::duration<double> log_period = 100ms;
    Deadline log_at = deadline_after(log_period);
    while (!tracking.try_close()) {
        const bool failing = has_passed(fail_at);
        if (failing) {
            abandon_completions(true, "the engine was shut down before its Completion was settled");
        }
        // Operations that start later may bring new `Completion`s.
        Coverage coverage{.with_holds = true};
        waiting.await_ended(coverage, given_up_shutdown_, failing ? deadline_after(100us) : std::min(log_at, fail_at));
        if (!failing && has_passed(log_at)) {
            log_period *= log_unsettled_completions() ? 4 : 1;
            log_at = deadline_after(log_period);
        }
    }
    write_back_all(*this, log);
    assembly->before_stop();
    executor().stop();
    assembly->after_stop();
}

std::vector<Ref> Core::unsettled_completions(bool refuse_pushes) {
    const Edit edit{tracking};
    if (refuse_pushes) {
        tracking.begin_closing();
    }
    std::vector<Ref> found;
    shards().for_each_live([&](Operation& operation) {
        if (operation.status.load(std::memory_order_relaxed) == operation.seq) {
            found.push_back({&operation, operation.seq});
        }
        return true;
    });
    return found;
}

void Core::abandon_completions(bool refuse_pushes, const char* reason) {
    for (const Ref each : unsettled_completions(refuse_pushes)) {
        std::exception_ptr error = std::make_exception_ptr(Abandoned{reason});  // Apart, as in `~Completion`.
        running.settle(*each.operation, each.seq, std::exchange(error, nullptr));
    }
}

bool Core::log_unsettled_completions() {
    const std::vector<Ref> unsettled = unsettled_completions(false);
    if (unsettled.empty()) {
        return false;
    }
    std::string message = "the engine is stopping, and waits for the Completion of:";
    {
        const Edit edit{tracking};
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

void Core::log_unseen_errors(const Log& to) {
    if (failures.last_inherited_seq != 0) {
        static_cast<void>(failures.take_unseen({.horizon = failures.last_inherited_seq}));
    }
    if (const auto error = failures.take_unseen({})) {
        to.write(LogLevel::error, std::string{"nobody waited for this error: "} + error->what());
    }
}

}  // namespace rwflow::detail
