#include "storage/checked/fault_handler.hpp"

#include <atomic>
#include <cerrno>
#include <csignal>

namespace rwflow::detail {
namespace {

using Action = struct sigaction;

constinit Action former{};
constinit std::atomic<FaultFilter> current_filter{nullptr};  // Release publishes `former`.
constinit bool buried = false;  // Ours was under another handler when it should have been removed.

bool is_function(const Action& action) noexcept { return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN; }

void pass_on(int signal, siginfo_t* info, void* context, bool is_fault) noexcept {
    if (former.sa_handler == SIG_IGN && !is_fault) {
        return;
    }
    if (!is_function(former) || (former.sa_flags & SA_RESETHAND) != 0) {
        static_cast<void>(std::signal(signal, SIG_DFL));
    }
    if (is_function(former)) {
        (former.sa_flags & SA_SIGINFO) != 0 ? former.sa_sigaction(signal, info, context) : former.sa_handler(signal);
    } else if (!is_fault) {  // A fault comes again by itself, and leaves the usual core dump.
        static_cast<void>(std::raise(signal));
    }
}

void handle(int signal, siginfo_t* info, void* context) {
    const int error = errno;
    const FaultFilter filter = current_filter.load(std::memory_order_acquire);
    const bool is_fault = info->si_code > 0;  // Otherwise somebody has sent it.
    const bool ours = is_fault && filter != nullptr && filter(info->si_addr);
    errno = error;
    if (!ours) {
        pass_on(signal, info, context, is_fault);
    }
}

Action installed() noexcept {
    Action action{};
    sigaction(SIGSEGV, nullptr, &action);
    return action;
}

}  // namespace

void install_fault_handler(FaultFilter filter) noexcept {
    const Action found = installed();
    // On top of a handler that calls ours, a second copy would make a loop of the chain.
    const bool in_chain = found.sa_sigaction == handle || (buried && is_function(found));
    if (!in_chain) {
        former = found;
    }
    current_filter.store(filter, std::memory_order_release);
    if (!in_chain) {
        Action ours{};
        ours.sa_sigaction = handle;
        ours.sa_mask = found.sa_mask;
        ours.sa_flags = SA_SIGINFO | SA_ONSTACK | (found.sa_flags & (SA_NODEFER | SA_RESTART));
        sigaction(SIGSEGV, &ours, nullptr);
    }
}

void remove_fault_handler() noexcept {
    const Action found = installed();
    buried = found.sa_sigaction != handle && found.sa_handler != former.sa_handler;
    if (found.sa_sigaction == handle) {
        sigaction(SIGSEGV, &former, nullptr);
    }
    current_filter.store(nullptr, std::memory_order_release);
}

}  // namespace rwflow::detail
