#include "storage/checked/stepping.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <fstream>
#include <span>
#include <string>

namespace rwflow::detail::stepping {
namespace {

struct CallFilter {
    volatile char stops = 0;  // The kernel reads it at each system call.
    bool on = false;
    int own_calls = 0;

    void update() noexcept { stops = on && own_calls == 0 ? 1 : 0; }
};

[[gnu::tls_model("initial-exec")]] constinit thread_local CallFilter call_filter;

}  // namespace

void begin_own_calls() noexcept {
    ++call_filter.own_calls;
    call_filter.update();
}

void end_own_calls() noexcept {
    --call_filter.own_calls;
    call_filter.update();
}

#if defined(__x86_64__) && defined(PR_SET_SYSCALL_USER_DISPATCH)

namespace {

constexpr greg_t trap_flag = 0x100;
constexpr greg_t write_fault = 2;
constexpr int user_dispatch_code = 2;  // SYS_USER_DISPATCH, which the C library does not name.
constexpr greg_t call_instruction_bytes = 2;
constexpr unsigned long restorer_bytes = 16;

struct Code {
    std::uintptr_t start = 0;
    std::size_t size_bytes = 0;
};

// The code that returns from a signal handler does so by a system call, which must pass.
std::uintptr_t find_restorer() noexcept {
    struct sigaction ours {};
    sigaction(SIGSEGV, nullptr, &ours);
    return reinterpret_cast<std::uintptr_t>(ours.sa_restorer);
}

// `is_possible` sets both, before any handler reads them.
constinit std::uintptr_t restorer = 0;
constinit Code libc_code;

int find_libc_code(dl_phdr_info* object, std::size_t /*size*/, void* /*data*/) noexcept {
    for (const auto& segment : std::span{object->dlpi_phdr, object->dlpi_phnum}) {
        const Code code{object->dlpi_addr + segment.p_vaddr, segment.p_memsz};
        if (segment.p_type == PT_LOAD && restorer - code.start < code.size_bytes) {
            libc_code = code;
        }
    }
    return 0;
}

bool is_traced() {
    std::ifstream status{"/proc/self/status"};
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("TracerPid:")) {
            return line != "TracerPid:\t0";
        }
    }
    return true;
}

std::span<greg_t> registers(void* context) noexcept { return static_cast<ucontext_t*>(context)->uc_mcontext.gregs; }
std::span<const greg_t> registers(const void* context) noexcept {
    return static_cast<const ucontext_t*>(context)->uc_mcontext.gregs;
}

}  // namespace

bool is_possible() {
    static const bool supported = [] {
        restorer = find_restorer();
        dl_iterate_phdr(find_libc_code, nullptr);
        return restorer != 0 && dlsym(RTLD_DEFAULT, "__tsan_init") == nullptr &&
               dlsym(RTLD_DEFAULT, "__asan_init") == nullptr &&
               prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0) == 0;
    }();
    return supported && !is_traced();
}

bool is_read(const void* context) noexcept { return (registers(context)[REG_ERR] & write_fault) == 0; }

bool is_in_libc(const void* context) noexcept {
    return static_cast<std::uintptr_t>(registers(context)[REG_RIP]) - libc_code.start < libc_code.size_bytes;
}

void set_single_step(void* context, bool on) noexcept {
    greg_t& flags = registers(context)[REG_EFL];
    flags = on ? flags | trap_flag : flags & ~trap_flag;
}

bool stop_at_system_calls() noexcept {
    call_filter.on = call_filter.on || prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, restorer, restorer_bytes,
                                             &call_filter.stops) == 0;
    call_filter.update();
    return call_filter.on;
}

void allow_system_calls() noexcept {
    if (call_filter.on) {
        call_filter.on = false;
        call_filter.update();
        prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0);
    }
}

bool is_stopped_call(const siginfo_t& info) noexcept { return info.si_code == user_dispatch_code && call_filter.on; }

bool make_harmless_call(const siginfo_t& info, void* context) noexcept {
    const long call = info.si_syscall;
    if (call != SYS_brk && call != SYS_mmap && call != SYS_munmap && call != SYS_mprotect && call != SYS_madvise) {
        return false;
    }
    const auto at = registers(context);
    const long result = syscall(call, at[REG_RDI], at[REG_RSI], at[REG_RDX], at[REG_R10], at[REG_R8], at[REG_R9]);
    at[REG_RAX] = result == -1 ? -errno : result;
    return true;
}

void repeat_call(const siginfo_t& info, void* context) noexcept {
    registers(context)[REG_RAX] = info.si_syscall;
    registers(context)[REG_RIP] -= call_instruction_bytes;
}

#else

bool is_possible() { return false; }
bool is_read(const void* /*context*/) noexcept { return false; }
bool is_in_libc(const void* /*context*/) noexcept { return false; }
void set_single_step(void* /*context*/, bool /*on*/) noexcept {}
bool stop_at_system_calls() noexcept { return false; }
void allow_system_calls() noexcept {}
bool is_stopped_call(const siginfo_t& /*info*/) noexcept { return false; }
bool make_harmless_call(const siginfo_t& /*info*/, void* /*context*/) noexcept { return false; }
void repeat_call(const siginfo_t& /*info*/, void* /*context*/) noexcept {}

#endif

}  // namespace rwflow::detail::stepping
