// The handler of SIGSEGV that is installed while some storage checks accesses (rule 15).
#pragma once

namespace rwflow::detail {

/// Runs in the handler, on the thread that faulted. True: it has dealt with the fault, and the access is retried.
/// False: the handler that was there before gets the signal.
using FaultFilter = bool (*)(const void* address) noexcept;

/// Calls to these two alternate, and never overlap.
void install_fault_handler(FaultFilter filter) noexcept;
/// A handler that the program has installed meanwhile stays, and may go on calling ours.
void remove_fault_handler() noexcept;

}  // namespace rwflow::detail
