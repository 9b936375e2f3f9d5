#include "storage/checked/fault_handler.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "storage/checked/stepping.hpp"

namespace rwflow::detail {
namespace {

using Action = struct sigaction;

struct HandlerChain {
    int signal;
    Action former{};
    std::atomic<FaultFilter> filter{nullptr};  // Release publishes `former`.
    bool buried = false;                       // Ours was under another handler when it should have been removed.
};

constinit std::array<HandlerChain, 3> handler_chains{{{SIGSEGV}, {SIGTRAP}, {SIGSYS}}};

HandlerChain& chain_of(int signal) noexcept {
    return *std::ranges::find(handler_chains, signal, &HandlerChain::signal);
}

bool is_function(const Action& action) noexcept { return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN; }

void pass_on(int signal, siginfo_t* info, void* context, bool is_fault) noexcept {
    const Action& former = chain_of(signal).former;
    if (former.sa_handler == SIG_IGN && !is_fault) {
        return;
    }
    if (!is_function(former) || (former.sa_flags & SA_RESETHAND) != 0) {
        static_cast<void>(std::signal(signal, SIG_DFL));
    }
    if (is_function(former)) {
        (former.sa_flags & SA_SIGINFO) != 0 ? former.sa_sigaction(signal, info, context) : former.sa_handler(signal);
    } else if (!is_fault || signal != SIGSEGV) {  // A bad access comes again by itself, and leaves the usual core dump.
        static_cast<void>(std::raise(signal));
    }
}

void handle(int signal, siginfo_t* info, void* context) {
    const int error = errno;
    stepping::begin_own_calls();
    const FaultFilter filter = chain_of(signal).filter.load(std::memory_order_acquire);
    const bool is_fault = info->si_code > 0;  // Otherwise somebody has sent it.
    const bool ours = is_fault && filter != nullptr && filter(*info, context);
    if (!ours) {  // Another handler may block SIGSYS, or never return.
        stepping::allow_system_calls();
    }
    stepping::end_own_calls();
    errno = error;
    if (!ours) {
        pass_on(signal, info, context, is_fault);
    }
}

Action installed(int signal) noexcept {
    Action action{};
    sigaction(signal, nullptr, &action);
    return action;
}

}  // namespace

void install_fault_handler(int signal, FaultFilter filter) noexcept {
    HandlerChain& chain = chain_of(signal);
    const Action found = installed(signal);
    // On top of a handler that calls ours, a second copy would make a loop of the chain.
    const bool in_chain = found.sa_sigaction == handle || (chain.buried && is_function(found));
    if (!in_chain) {
        chain.former = found;
    }
    chain.filter.store(filter, std::memory_order_release);
    if (!in_chain) {
        Action ours{};
        ours.sa_sigaction = handle;
        ours.sa_mask = found.sa_mask;
        ours.sa_flags = SA_SIGINFO | SA_ONSTACK | (found.sa_flags & (SA_NODEFER | SA_RESTART));
        sigaction(signal, &ours, nullptr);
    }
}

void remove_fault_handler(int signal) noexcept {
    HandlerChain& chain = chain_of(signal);
    const Action found = installed(signal);
    chain.buried = found.sa_sigaction != handle && found.sa_handler != chain.former.sa_handler;
    if (found.sa_sigaction == handle) {
        sigaction(signal, &chain.former, nullptr);
    }
    chain.filter.store(nullptr, std::memory_order_release);
}

bool handles_every_fault() noexcept {
    sigset_t blocked{};
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    return std::ranges::all_of(handler_chains, [&](const HandlerChain& chain) {
        return installed(chain.signal).sa_sigaction == handle && sigismember(&blocked, chain.signal) == 0;
    });
}

}  // namespace rwflow::detail
