#include "tools/bench/driver.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <utility>

#include "engine/support/text.hpp"

namespace rwflow::bench {
namespace {

constexpr std::string_view result_prefix = "result ";
constexpr std::size_t kept_output_bytes = 1 << 16;

class Descriptor {
public:
    explicit Descriptor(int number) noexcept : number_{number} {}
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() { close(number_); }

    [[nodiscard]] int number() const noexcept { return number_; }

private:
    int number_;
};

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (std::string& text : strings) {
        pointers.push_back(text.data());
    }
    pointers.push_back(nullptr);
    return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& defaults) {
    std::vector<std::string> entries;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        entries.emplace_back(*entry);
    }
    for (const std::string& entry : defaults) {
        if (std::getenv(entry.substr(0, entry.find('=')).c_str()) == nullptr) {
            entries.push_back(entry);
        }
    }
    return entries;
}

/// Both of the child's streams go to `output`.
pid_t spawn(std::vector<std::string> command, std::vector<std::string> environment, const Descriptor& output) {
    const std::vector<char*> argv = pointers_to(command);
    const std::vector<char*> envp = pointers_to(environment);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output.number(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output.number(), STDERR_FILENO);
    pid_t child = 0;
    const int error = posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), envp.data());
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) {
        throw DriverError{"cannot start " + command[0] + ": " + std::strerror(error)};
    }
    return child;
}

/// The end of what was written, or nothing if the writer has not closed the pipe in time.
std::optional<std::string> read_to_end(const Descriptor& pipe, int timeout_seconds) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds{timeout_seconds};
    std::string text;
    for (Clock::time_point now = Clock::now(); now < deadline; now = Clock::now()) {
        pollfd request{.fd = pipe.number(), .events = POLLIN, .revents = 0};
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now);
        if (poll(&request, 1, static_cast<int>(left.count())) <= 0) {
            continue;
        }
        std::array<char, 4096> chunk{};
        const ssize_t bytes = read(pipe.number(), chunk.data(), chunk.size());
        if (bytes == 0) {
            return text;
        }
        if (bytes > 0) {
            text.append(chunk.data(), bytes);
            text.erase(0, text.size() - std::min(text.size(), kept_output_bytes));
        }
    }
    return std::nullopt;
}

/// `status` is that of waitpid.
std::string extract_result(const std::string& output, int status) {
    std::optional<std::string> result;
    std::string last_words;
    std::istringstream lines{output};
    for (std::string line; std::getline(lines, line);) {
        if (line.starts_with(result_prefix)) {
            result = line.substr(result_prefix.size());
        } else if (!line.empty()) {
            last_words = ": " + detail::quote(line);
        }
    }
    if (WIFSIGNALED(status)) {
        throw DriverError{std::string{"crashed ("} + strsignal(WTERMSIG(status)) + ')' + last_words};
    }
    if (WEXITSTATUS(status) != 0) {
        throw DriverError{"exited with status " + std::to_string(WEXITSTATUS(status)) + last_words};
    }
    if (!result) {
        throw DriverError{"gave no result" + last_words};
    }
    return *result;
}

}  // namespace

std::string Driver::ask(std::vector<std::string> arguments) const {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw DriverError{std::string{"cannot make a pipe: "} + std::strerror(errno)};
    }
    const Descriptor from_child{ends[0]};
    pid_t child = 0;
    {
        const Descriptor to_parent{ends[1]};
        arguments.insert(arguments.begin(), program.string());
        child = spawn(std::move(arguments), environment_with(default_environment), to_parent);
    }
    const std::optional<std::string> output = read_to_end(from_child, timeout_seconds);
    if (!output) {
        kill(child, SIGKILL);
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (!output) {
        throw DriverError{"did not finish in " + std::to_string(timeout_seconds) + " s (see --timeout)"};
    }
    return extract_result(*output, status);
}

double Driver::ask_number(std::vector<std::string> arguments) const {
    const std::string text = ask(std::move(arguments));
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    if (*end == '\0' && number > 0) {
        return number;
    }
    throw DriverError{"gave " + detail::quote(text) + " in place of a positive number"};
}

std::optional<std::filesystem::path> find_driver(std::string_view name) {
    namespace fs = std::filesystem;
    const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
    const fs::path installed = fs::path{RWFLOW_DRIVER_DIR}.lexically_relative(RWFLOW_BIN_DIR);
    for (const fs::path& folder : {here / "bench", here / installed}) {
        fs::path program = folder / ("bench-" + std::string{name});
        std::error_code unreadable;
        if (fs::is_regular_file(program, unreadable)) {
            return program;
        }
    }
    return std::nullopt;
}

}  // namespace rwflow::bench
