#include "tools/bench/driver.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <utility>

#include "engine/base/text.hpp"
#include "tools/cli/process.hpp"

namespace rwflow::bench {
namespace {

constexpr std::string_view result_prefix = "result ";
constexpr std::size_t kept_output_bytes = 1 << 16;

/// The end of what was written, or nothing if the writer has not closed the pipe in time.
std::optional<std::string> read_to_end(const cli::Descriptor& pipe, int timeout_seconds) {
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
    arguments.insert(arguments.begin(), program.string());
    std::vector<std::string> environment = default_environment;
    std::erase_if(environment, [](const std::string& entry) {
        return std::getenv(entry.substr(0, entry.find('=')).c_str()) != nullptr;
    });
    cli::Descriptor from_child;
    pid_t child = 0;
    try {
        cli::Pipe pipe = cli::make_pipe();
        child = cli::start_process({.words = std::move(arguments),
                                    .environment = std::move(environment),
                                    .output = pipe.writer.number(),
                                    .errors = pipe.writer.number()});
        from_child = std::move(pipe.reader);
    } catch (const std::system_error& error) {
        throw DriverError{error.what()};
    }
    const std::optional<std::string> output = read_to_end(from_child, timeout_seconds);
    if (!output) {
        kill(child, SIGKILL);
    }
    const int status = cli::reap(child);
    if (!output) {
        throw DriverError{"did not finish in " + std::to_string(timeout_seconds) + " s (see --timeout)"};
    }
    return extract_result(*output, status);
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
