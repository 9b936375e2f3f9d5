// What it takes to guard a part of a page: running a single instruction, and stopping a thread before a system call.
// Linux 5.11 on x86-64 has both. Each `context` is that of a signal handler.
#pragma once

#include <csignal>

namespace rwflow::detail::stepping {

/// False on other machines, and under a debugger or a sanitizer, which need these signals themselves.
/// The handler of SIGSEGV must be installed.
[[nodiscard]] bool is_possible();

/// Whether a SIGSEGV is known to come from a read, and from code of the C library.
[[nodiscard]] bool is_read(const void* context) noexcept;
[[nodiscard]] bool is_in_libc(const void* context) noexcept;
/// While it is on, the thread gets a SIGTRAP after each instruction.
void set_single_step(void* context, bool on) noexcept;

/// From now on the calling thread gets a SIGSYS in place of each system call. False if the system refuses.
[[nodiscard]] bool stop_at_system_calls() noexcept;
void allow_system_calls() noexcept;
[[nodiscard]] bool is_stopped_call(const siginfo_t& info) noexcept;
/// Makes a stopped call if it only serves `malloc`, and returns whether it did.
[[nodiscard]] bool make_harmless_call(const siginfo_t& info, void* context) noexcept;
/// The thread makes the stopped call again when the handler returns.
void repeat_call(const siginfo_t& info, void* context) noexcept;

/// Between these two the thread's system calls are our own, and pass. They nest.
void begin_own_calls() noexcept;
void end_own_calls() noexcept;

}  // namespace rwflow::detail::stepping
