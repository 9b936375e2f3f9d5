// The signal handlers that are installed while some storage checks accesses (rule 15).
#pragma once

#include <csignal>

namespace rwflow::detail {

/// Runs in the handler of SIGSEGV, SIGTRAP or SIGSYS, on the thread that caused it. True: it has dealt with the
/// signal, and the thread goes on from `context`. False: the handler that was there before gets the signal.
using FaultFilter = bool (*)(const siginfo_t& info, void* context) noexcept;

/// For one signal, calls to these two alternate, and never overlap.
void install_fault_handler(int signal, FaultFilter filter) noexcept;
/// A handler that the program has installed meanwhile stays, and may go on calling ours.
void remove_fault_handler(int signal) noexcept;

/// Whether all three signals reach our handlers first, and the calling thread blocks none of them.
[[nodiscard]] bool handles_every_fault() noexcept;

}  // namespace rwflow::detail
