// Note [Noticing the exit]
// `exit` destroys the calling thread's `thread_local` objects, then calls static destructors and `atexit` handlers,
// newest first, and then the libraries' destructor functions. Nothing else destroys the main thread's `thread_local`
// objects, so one of them notices the exit before any static object has gone. But it would keep the library from being
// unloaded, and on another thread it could not tell the exit from the thread's end. An `atexit` handler serves those
// cases, and precedes the static objects that are older than its engine. `dlclose` calls that handler too, but only
// after the destructor functions that have no priority.
#include "engine/base/exit.hpp"

#include <link.h>
#include <sys/auxv.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <span>

#include "engine/base/fork.hpp"
#include "engine/base/process.hpp"

namespace rwflow::detail::os {
namespace {

// A handler cannot be taken back, so a program that makes engines without end must stop adding them.
constexpr std::uint64_t most_exit_handlers = 16;

// Relaxed: they publish nothing.
constinit std::atomic<std::uint64_t> exit_watches{0};
constinit std::atomic<bool> exit_has_begun{false};
constinit std::atomic<bool> library_unloads{false};
constinit thread_local bool this_thread_exits = false;

void run_exit_stage(ExitStage stage) noexcept {
    try {
        for (const auto& task : tasks_at_exit(stage)) {
            task();
        }
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it.
    }
}

// A signal is blocked while its handler runs.
bool may_be_in_signal_handler() noexcept {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action {};
        if (sigismember(&blocked, number) == 1 && sigaction(number, nullptr, &action) == 0 &&
            action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
            return true;
        }
    }
    return false;
}

void begin_exit() noexcept {
    this_thread_exits = true;
    // The code that a signal has interrupted may hold a lock of an engine.
    if (!exit_has_begun.exchange(true, std::memory_order_relaxed) && !may_be_in_signal_handler()) {
        run_exit_stage(ExitStage::first);
        run_exit_stage(ExitStage::first);
    }
}

// Whether this code was loaded with the program. What `dlopen` loads is listed behind the loader itself.
bool is_loaded_for_good() noexcept {
    constexpr int found_self = 1, found_loader = 2;
    const auto look = [](dl_phdr_info* library, std::size_t /*size*/, void* /*data*/) {
        const auto own = reinterpret_cast<std::uintptr_t>(&exit_watches);
        for (const auto& segment : std::span{library->dlpi_phdr, library->dlpi_phnum}) {
            if (segment.p_type == PT_LOAD && own - (library->dlpi_addr + segment.p_vaddr) < segment.p_memsz) {
                return found_self;
            }
        }
        return getauxval(AT_BASE) == 0 || library->dlpi_addr == getauxval(AT_BASE) ? found_loader : 0;
    };
    return dl_iterate_phdr(look, nullptr) == found_self;
}

struct MainThreadsEnd {
    ~MainThreadsEnd() { begin_exit(); }
};

[[gnu::destructor]] void notice_unloading() noexcept {
    library_unloads.store(exit_watches.load(std::memory_order_relaxed) != 0 &&
                              !exit_has_begun.load(std::memory_order_relaxed) && !is_loaded_for_good(),
                          std::memory_order_relaxed);
}

// It runs after the destructors of static objects, which may still wait for an engine.
[[gnu::destructor(101)]] void finish_exit() noexcept {
    if (library_unloads.load(std::memory_order_relaxed)) {
        run_exit_stage(ExitStage::unload);
    }
    run_exit_stage(ExitStage::last);
}

}  // namespace

void watch_for_exit() noexcept {
    if (exit_watches.fetch_add(1, std::memory_order_relaxed) < most_exit_handlers) {
        static_cast<void>(std::atexit(begin_exit));
    }
    if (!this_thread_exits && mark_this_thread().id == process_id() && is_loaded_for_good()) {
        thread_local const MainThreadsEnd end;
    }
}

bool is_exiting() noexcept { return this_thread_exits; }

}  // namespace rwflow::detail::os
