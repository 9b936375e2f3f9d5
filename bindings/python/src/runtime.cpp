#include "bindings/python/src/runtime.hpp"

#include <unistd.h>

#include <list>
#include <thread>

#include "engine/core/core.hpp"
#include "engine/graph/internals.hpp"

namespace rwflow::python {
namespace {

// How long a daemon thread may take to settle a `Completion` at exit.
constexpr double exit_timeout_seconds = 1;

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

}  // namespace

void Runtime::shutdown(double timeout_seconds) {
    EngineCall call;
    call.unlock();
    engine.shutdown(std::chrono::duration<double>{timeout_seconds});
}

std::optional<OpError> Runtime::take_unseen_error() {
    try {
        EngineCall call;
        call.unlock();
        engine.wait_all();
        return std::nullopt;
    } catch (const OpError& error) {
        try {
            std::rethrow_exception(error.cause());
        } catch (const Cancelled&) {
            return cancelling.load(std::memory_order_relaxed) ? std::nullopt : std::optional{error};
        } catch (...) {
            return error;
        }
    }
}

void Runtime::log_unseen_error() {
    if (const auto error = take_unseen_error()) {
        detail::Internals::core(engine)->log.write(LogLevel::error,
                                                   std::string{"nobody waited for this error: "} + error->what());
    }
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

void stop_runtimes(bool interrupted) {
    // Pending bodies may still start engines, and drop them.
    std::vector<std::shared_ptr<Runtime>> stopped;
    while (true) {
        std::vector<std::shared_ptr<Runtime>> live{registry().owned.begin(), registry().owned.end()};
        for (const Reaper& reaper : registry().reapers) {
            if (auto runtime = reaper.runtime.lock(); runtime != nullptr && reaper.process == getpid()) {
                live.push_back(std::move(runtime));
            }
        }
        std::erase_if(live, [&](const auto& each) { return std::ranges::find(stopped, each) != stopped.end(); });
        if (live.empty()) {
            break;
        }
        for (const auto& runtime : live) {
            if (interrupted) {
                runtime->cancelling.store(true, std::memory_order_relaxed);
            }
        }
        // The oldest first: its bodies may be using a later one.
        live.front()->shutdown(interrupted ? 0 : exit_timeout_seconds);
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
