#include "engine/base/process.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "engine/base/assert.hpp"

namespace rwflow::detail::os {
namespace {

long membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0U, 0); }

}  // namespace

int process_id() noexcept { return getpid(); }

ThreadMark mark_this_thread() noexcept { return {static_cast<int>(syscall(SYS_gettid)), __builtin_thread_pointer()}; }

bool has_exited(const ThreadMark& other) noexcept {
    // Signal 0 is not sent.
    return other.control_block == __builtin_thread_pointer() ||
           (syscall(SYS_tgkill, getpid(), other.id, 0) != 0 && errno == ESRCH);
}

bool can_fence_all_threads() noexcept {
    const long commands = membarrier(MEMBARRIER_CMD_QUERY);
    return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

void fence_all_threads() noexcept {
    // It fails until the process has registered, and while the kernel is short of memory.
    while (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0) {
        if ((errno != EPERM && errno != ENOMEM) ||
            (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) != 0 && errno != ENOMEM)) {
            die("the system call membarrier was forbidden after a pool was made. Allow it, or forbid it earlier",
                __FILE__, __LINE__);
        }
    }
}

}  // namespace rwflow::detail::os
