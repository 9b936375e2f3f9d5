#include "tools/commands/topo/trial.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

namespace rwflow::cli {
namespace {

[[noreturn]] void run_child(const std::function<void()>& load, int diagnostics) {
    dup2(diagnostics, STDERR_FILENO);
    prctl(PR_SET_DUMPABLE, 0);  // A crash here is an answer, and leaves no core file.
    const rlimit cpu_seconds{max_trial_cpu_seconds, max_trial_cpu_seconds + 1};
    setrlimit(RLIMIT_CPU, &cpu_seconds);
    setenv("HWLOC_XML_VERBOSE", "1", 1);
    setenv("HWLOC_SYNTHETIC_VERBOSE", "1", 1);
    try {
        load();
    } catch (const std::exception&) {
        _exit(0);  // The parent gets the same exception from its own call.
    }
    _exit(0);
}

std::string read_to_end(int descriptor) {
    std::string text;
    std::array<char, 4096> chunk{};
    for (ssize_t size = 0; (size = ::read(descriptor, chunk.data(), chunk.size())) > 0;) {
        if (text.size() < chunk.size()) {
            text.append(chunk.data(), static_cast<std::size_t>(size));
        }
    }
    return text;
}

}  // namespace

Trial try_in_child(const std::function<void()>& load) {
    std::signal(SIGCHLD, SIG_DFL);  // If our parent left it ignored, the child's status would be lost.
    std::array<int, 2> ends{};
    const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
    if (child < 0) {
        throw std::system_error{errno, std::generic_category(), "cannot start a process to check the topology"};
    }
    if (child == 0) {
        run_child(load, ends[1]);
    }
    close(ends[1]);
    Trial trial{.diagnostics = read_to_end(ends[0])};
    close(ends[0]);
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status) && (WTERMSIG(status) == SIGXCPU || WTERMSIG(status) == SIGKILL)) {
        trial.outcome = Trial::Outcome::too_slow;
    } else if (status != 0) {
        trial.outcome = Trial::Outcome::crashed;
    }
    return trial;
}

}  // namespace rwflow::cli
