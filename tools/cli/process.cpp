#include "tools/cli/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "engine/base/text.hpp"

namespace rwflow::cli {
namespace {

[[noreturn]] void fail(const std::string& action) {
    throw std::system_error{errno, std::generic_category(), "cannot " + action};
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
    std::vector<char*> pointers(strings.size() + 1);
    std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
    return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& own) {
    std::vector<std::string> entries = own;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const auto replaces = [&](std::string_view each) {
            return std::string_view{*entry}.starts_with(each.substr(0, each.find('=') + 1));
        };
        if (std::ranges::none_of(own, replaces)) {
            entries.emplace_back(*entry);
        }
    }
    return entries;
}

}  // namespace

Pipe make_pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        fail("make a pipe");
    }
    return {Descriptor{ends[0]}, Descriptor{ends[1]}};
}

// Not posix_spawn, which cannot have the child die with us.
pid_t start_process(ChildProcess child) {
    std::vector<std::string> environment = environment_with(child.environment);
    const std::vector<char*> argv = pointers_to(child.words);
    const std::vector<char*> envp = pointers_to(environment);
    Pipe refusal = make_pipe();
    const pid_t number = fork();
    if (number < 0) {
        fail("start a process");
    }
    if (number == 0) {
        const rlimit no_core{0, 0};
        if (child.own_session) {
            setsid();
        }
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setrlimit(RLIMIT_CORE, &no_core);
        dup2(child.input, STDIN_FILENO);
        dup2(child.output, STDOUT_FILENO);
        dup2(child.errors, STDERR_FILENO);
        execvpe(argv[0], argv.data(), envp.data());
        const int error = errno;
        _exit(write(refusal.writer.number(), &error, sizeof error) > 0 ? 127 : 126);
    }
    refusal.writer = {};
    if (int error = 0; read(refusal.reader.number(), &error, sizeof error) > 0) {
        reap(number);
        throw CannotExecute{error, std::generic_category(), "cannot start " + detail::quote(child.words[0])};
    }
    return number;
}

int reap(pid_t child) noexcept {
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status;
}

ScratchFolder::ScratchFolder(std::string_view command_name) {
    std::string name = std::filesystem::absolute(std::filesystem::temp_directory_path() /
                                                 ("rwflow-" + std::string{command_name} + "-XXXXXX"));
    if (mkdtemp(name.data()) == nullptr) {
        fail("make the folder " + detail::quote(name));
    }
    path_ = name;
}

ScratchFolder::~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

}  // namespace rwflow::cli
