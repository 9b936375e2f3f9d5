#include "bindings/python/src/runtime.hpp"

#include <unistd.h>

#include <list>
#include <thread>
#include <unordered_set>

#include "engine/extension.hpp"

namespace rwflow::python {
namespace {

using Seconds = std::chrono::duration<double>;

// How long a daemon thread may take to settle a `Completion` at exit, and how long it may go on pushing.
constexpr Seconds exit_patience{1};
constexpr Seconds shortest_look{0.0001};
constexpr Seconds longest_look{0.02};

// A thread that drains an engine which Python has dropped.
struct Reaper {
    std::weak_ptr<Runtime> runtime;
    pid_t process = getpid();
    std::atomic<bool> done{false};
    std::thread thread{};
};

// The GIL guards it. It is never destroyed: a forked child cannot join the threads of its parent.
struct Registry {
    std::list<std::shared_ptr<Runtime>> owned;
    std::list<Reaper> reapers;
    std::unordered_set<CompletionHandle*> unsettled;
    bool only_bodies_push = false;
    bool exiting = false;
};

Registry& registry() {
    static auto* const one = new Registry;
    return *one;
}

void join_finished_reapers() {
    registry().reapers.remove_if([](Reaper& reaper) {
        const bool finished = reaper.process == getpid() && reaper.done.load();
        if (finished) {
            reaper.thread.join();
        }
        return finished;
    });
}

void retire(std::list<std::shared_ptr<Runtime>>::iterator entry) noexcept {
    if (registry().exiting) {
        return;
    }
    join_finished_reapers();
    try {
        std::list<Reaper> made(1);
        Reaper& reaper = made.front();
        reaper.runtime = *entry;
        reaper.thread = std::thread{[&reaper, runtime = *entry]() mutable {
            runtime->engine.shutdown(std::chrono::duration<double>::max());
            runtime.reset();
            reaper.done.store(true);
        }};
        registry().reapers.splice(registry().reapers.end(), made);
        registry().owned.erase(entry);
    } catch (const std::exception&) {  // No thread: it stays until the exit.
    }
}

// The oldest first.
std::vector<std::shared_ptr<Runtime>> live_runtimes() {
    std::vector<std::shared_ptr<Runtime>> live{registry().owned.begin(), registry().owned.end()};
    for (const Reaper& reaper : registry().reapers) {
        if (auto runtime = reaper.runtime.lock(); runtime != nullptr && reaper.process == getpid()) {
            live.push_back(std::move(runtime));
        }
    }
    return live;
}

// Returns once no engine has work. All stay open until then, since a body may push to any of them. No Python body can
// end while this thread holds the GIL, so none can hand work from an engine not yet counted to one that has been.
void drain_runtimes(bool interrupted) {
    const auto start = detail::Clock::now();
    auto progress_at = start;
    auto abandoned_at = start;
    auto patience = interrupted ? Seconds{} : exit_patience;
    std::uint64_t progress = 0;
    while (true) {
        auto busy = live_runtimes();
        std::uint64_t events = BodyTurn::started();
        std::erase_if(busy, [&](const auto& runtime) {
            if (interrupted) {
                runtime->cancelling.store(true, std::memory_order_relaxed);
            }
            const Counters counters = runtime->engine.counters();
            events += counters.ended;
            return counters.pending == 0;
        });
        const auto now = detail::Clock::now();
        registry().only_bodies_push |= interrupted || busy.empty() || now - start >= exit_patience;
        if (busy.empty()) {
            return;
        }
        if (std::exchange(progress, events) != events || BodyTurn::any_at_work()) {
            progress_at = now;
        }
        if (now - progress_at >= patience && CompletionHandle::abandon_all()) {
            patience /= 2;  // So a chain of them cannot take a second each.
            abandoned_at = now;
        }
        const Seconds look = std::clamp<Seconds>(now - abandoned_at, shortest_look, longest_look);
        for (const auto& runtime : busy) {  // The serial and seeded executors work only for a waiter.
            runtime->log_unseen_error(look.count());
        }
        if (PyErr_CheckSignals() != 0) {
            throw nb::python_error{};
        }
    }
}

}  // namespace

CompletionHandle::CompletionHandle(Completion done, std::weak_ptr<bool> finished)
    : done_{std::move(done)}, finished_{std::move(finished)} {
    registry().unsettled.insert(this);
}

CompletionHandle::~CompletionHandle() { registry().unsettled.erase(this); }

Completion CompletionHandle::take() noexcept {
    registry().unsettled.erase(this);
    return std::move(done_);
}

void CompletionHandle::finish() noexcept {
    if (const auto finished = finished_.lock(); finished != nullptr && done_) {
        *finished = true;
    }
    take().finish();
}

bool CompletionHandle::abandon_all() {
    std::vector<Completion> taken;  // Failing one runs finalisers, which may drop others.
    while (!registry().unsettled.empty()) {
        taken.push_back((*registry().unsettled.begin())->take());
    }
    for (Completion& each : taken) {
        each.fail(std::make_exception_ptr(Abandoned{"the interpreter exited before its Completion was settled"}));
    }
    return !taken.empty();
}

void Runtime::shutdown(double timeout_seconds) {
    closing = true;
    EngineCall call;
    call.unlock();
    engine.shutdown(std::chrono::duration<double>{timeout_seconds});
}

std::optional<OpError> Runtime::take_unseen_error(double timeout_seconds) {
    try {
        EngineCall call;
        call.unlock();
        static_cast<void>(engine.wait_all_for(std::chrono::duration<double>{timeout_seconds}));
        return std::nullopt;
    } catch (const OpError& error) {
        try {
            std::rethrow_exception(error.cause());
        } catch (const ClosedFirst&) {
            return std::nullopt;
        } catch (...) {
            return error;
        }
    }
}

void Runtime::log_unseen_error(double timeout_seconds) {
    if (const auto error = take_unseen_error(timeout_seconds)) {
        core().log.write(LogLevel::error, std::string{"nobody waited for this error: "} + error->what());
    }
}

Var Runtime::variable_at(const Region& addresses, std::string_view name) const {
    doubts->check_bytearrays();
    return core().tracking.variable_at(addresses, name);
}

void Runtime::tidy() const {
    doubts->drop_healed();
    Kept::release_dropped();
}

Owner start_runtime(Options options, const StorageOptions& storage_options) {
    if (registry().exiting) {
        throw std::logic_error{"cannot start an engine: the interpreter is shutting down"};
    }
    options.on_worker_start = Gil::start_worker;
    options.on_worker_stop = Gil::stop_worker;
    auto& owned = registry().owned;
    const auto entry = owned.insert(owned.end(), std::make_shared<Runtime>(options, storage_options));
    return {entry->get(), [entry](Runtime*) { retire(entry); }};
}

void require_not_exiting() {
    if (registry().only_bodies_push && detail::Frame::current == nullptr) [[unlikely]] {
        throw std::logic_error{"cannot push: the interpreter is shutting down"};
    }
}

void stop_runtimes(bool interrupted) {
    // A push that was under way may still bring a body, and that may start engines, and drop them.
    std::vector<std::shared_ptr<Runtime>> stopped;
    while (true) {
        drain_runtimes(interrupted);
        auto live = live_runtimes();
        std::erase_if(live, [&](const auto& each) { return std::ranges::find(stopped, each) != stopped.end(); });
        if (live.empty()) {
            break;
        }
        live.front()->shutdown(interrupted ? 0 : exit_patience.count());
        live.front()->log_unseen_error();
        stopped.push_back(live.front());
    }
    registry().exiting = true;
    {
        EngineCall call;
        call.unlock();
        for (Reaper& reaper : registry().reapers) {
            if (reaper.process == getpid()) {
                reaper.thread.join();
            }
        }
    }
    stopped.clear();
    Kept::stop_releasing();
}

}  // namespace rwflow::python
