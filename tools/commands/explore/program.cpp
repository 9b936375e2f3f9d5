#include "tools/commands/explore/program.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include "engine/base/scope_exit.hpp"
#include "engine/base/text.hpp"

namespace rwflow::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t last_words_bytes = 2000;
constexpr int last_words_lines = 6;

std::atomic<int> signal_pipe{-1};

// A handler, not a mask: the threads that a library has started at load time would still take the signal.
void pass_on(int number) {
    const int error = errno;
    const char byte = static_cast<char>(number);
    [[maybe_unused]] const ssize_t count = ::write(signal_pipe, &byte, 1);
    errno = error;
}

std::vector<pid_t> own_children() {
    std::vector<pid_t> children;
    if (siginfo_t any{}; waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) {
        return children;
    }
    std::error_code error;
    for (fs::directory_iterator entry{"/proc", error}; !error && entry != fs::directory_iterator{};
         entry.increment(error)) {
        std::string line;
        std::getline(std::ifstream{entry->path() / "stat"}, line, '\0');
        std::istringstream after_name{line.substr(line.rfind(')') + 1)};
        char state = 0;
        pid_t parent = 0;
        pid_t process = 0;
        if (after_name >> state >> parent && parent == getpid() && std::istringstream{line} >> process) {
            children.push_back(process);
        }
    }
    return children;
}

std::string last_lines(const std::string& text) {
    std::size_t start = text.size();
    for (int count = 0; count < last_words_lines && start > 1; ++count) {
        start = text.rfind('\n', start - 2) + 1;
    }
    return text.substr(start > 1 ? start : 0);
}

/// Passes on one chunk, and returns whether there was one.
template <class Take>
bool read_some(Descriptor& pipe, const Take& take) {
    std::array<char, 65536> chunk;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const ssize_t count = pipe.number() >= 0 ? ::read(pipe.number(), chunk.data(), chunk.size()) : 0;
    if (count > 0) {
        take(std::string_view{chunk.data(), static_cast<std::size_t>(count)});
    } else if (count == 0) {
        pipe = {};
    }
    return count > 0;
}

void describe_ending(detail::Trial& trial, int status) {
    trial.failed = status != 0;
    if (WIFSIGNALED(status)) {
        trial.ending = detail::Trial::Ending::crashed;
        trial.status = fmt::format("crashes ({})", strsignal(WTERMSIG(status)));
    } else {
        trial.status = fmt::format("exits with status {}", WEXITSTATUS(status));
    }
}

}  // namespace

ExploredProgram::ExploredProgram(std::vector<std::string> words, bool compare_stderr)
    : words_{std::move(words)}, compare_stderr_{compare_stderr}, foreign_children_{own_children()} {
    fcntl(signals_.reader.number(), F_SETFL, O_NONBLOCK);
    fcntl(signals_.writer.number(), F_SETFL, O_NONBLOCK);
    signal_pipe = signals_.writer.number();
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGCHLD}) {
        struct sigaction old {};
        sigaction(number, nullptr, &old);
        if (old.sa_handler != SIG_IGN || number == SIGCHLD) {  // What nohup ignores stays ignored.
            struct sigaction action {};
            action.sa_handler = pass_on;
            action.sa_flags = SA_RESTART;
            sigaction(number, &action, nullptr);
            old_actions_.emplace_back(number, old);
        }
    }
    // A process that was started with children would adopt their orphans too, and could not tell them from its own.
    if (foreign_children_.empty()) {
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    }
}

ExploredProgram::~ExploredProgram() {
    for (const auto& [number, action] : old_actions_) {
        sigaction(number, &action, nullptr);
    }
    signal_pipe = -1;
}

pid_t ExploredProgram::start(const std::string& schedule, const Descriptor& output, const Descriptor& errors) try {
    const Descriptor input = input_.begin();
    // The log tells of stalls and divergences, which must not count as a difference.
    return start_process(
        {.words = words_,
         .environment = {"RWFLOW_SCHEDULE=" + schedule, "RWFLOW_RECORD=append:" + (folder_.path() / "record").string(),
                         "RWFLOW_LOG=off"},
         .input = input.number(),
         .output = output.number(),
         .errors = errors.number(),
         .own_session = true});
} catch (const CannotExecute& error) {
    const bool searched = error.code().value() == ENOENT && words_[0].find('/') == std::string::npos;
    throw std::invalid_argument{
        fmt::format("{}{}", error.what(), searched ? ". For a program in this folder, put ./ before its name." : "")};
}

// It is not reaped, so that its number still means its group.
bool ExploredProgram::has_exited(pid_t child) {
    for (char number = 0; ::read(signals_.reader.number(), &number, 1) > 0;) {
        if (number != SIGCHLD && number != SIGPIPE) {
            throw std::runtime_error{fmt::format("the search was stopped ({})", strsignal(number))};
        }
    }
    siginfo_t state{};
    return waitid(P_PID, static_cast<id_t>(child), &state, WEXITED | WNOHANG | WNOWAIT) != 0 || state.si_pid != 0;
}

// Those that have left its group become our children as their parents die.
int ExploredProgram::end_all(pid_t child) noexcept {
    kill(-child, SIGKILL);
    const int status = reap(child);
    for (bool found = true; std::exchange(found, false);) {
        for (const pid_t orphan : own_children()) {
            if (std::ranges::find(foreign_children_, orphan) == foreign_children_.end() && kill(orphan, SIGKILL) == 0) {
                reap(orphan);
                found = true;
            }
        }
    }
    return status;
}

detail::Trial ExploredProgram::run(const detail::SchedulePlan& plan, double timeout_seconds) {
    constexpr int longest_poll_ms = 100;
    std::string schedule = plan.text();
    if (plan.script != nullptr) {
        schedule = "replay:" + (folder_.path() / "schedule").string();
        if (!(std::ofstream{folder_.path() / "schedule"} << detail::format_script(*plan.script) << std::flush)) {
            throw std::system_error{errno, std::generic_category(),
                                    "cannot write to " + detail::quote(folder_.path().string())};
        }
    }
    fs::remove(folder_.path() / "record");

    detail::Trial trial;
    const auto take_output = [&](std::string_view text) { trial.output.append(text); };
    const auto take_errors = [&](std::string_view text) {
        trial.errors.append(compare_stderr_ ? text : "");
        trial.last_words += text;
        trial.last_words.erase(0, trial.last_words.size() - std::min(trial.last_words.size(), last_words_bytes));
    };
    Pipe output = make_pipe();
    Pipe errors = make_pipe();
    fcntl(output.reader.number(), F_SETFL, O_NONBLOCK);
    fcntl(errors.reader.number(), F_SETFL, O_NONBLOCK);
    const pid_t child = start(schedule, output.writer, errors.writer);
    output.writer = {};
    errors.writer = {};

    int status = 0;
    bool hung = false;
    {
        const detail::ScopeExit end{[&] { status = end_all(child); }};
        const detail::Deadline deadline = detail::deadline_after(std::chrono::duration<double>{timeout_seconds});
        while (!hung && !has_exited(child)) {
            std::array<pollfd, 4> wanted{input_.wanted(), pollfd{output.reader.number(), POLLIN, 0},
                                         pollfd{errors.reader.number(), POLLIN, 0},
                                         pollfd{signals_.reader.number(), POLLIN, 0}};
            poll(wanted.data(), wanted.size(), longest_poll_ms);
            if (wanted[0].revents != 0) {
                input_.feed();
            }
            read_some(output.reader, take_output);
            read_some(errors.reader, take_errors);
            hung = detail::has_passed(deadline) && !has_exited(child);
        }
    }
    while (read_some(output.reader, take_output) || read_some(errors.reader, take_errors)) {
    }
    trial.last_words = last_lines(trial.last_words);
    describe_ending(trial, status);
    if (hung) {
        trial.ending = detail::Trial::Ending::hung;
        trial.status = fmt::format("hangs (it was stopped after {:.1f} s; see --timeout)", timeout_seconds);
    }
    if (fs::exists(folder_.path() / "record")) {
        trial.record = detail::read_script_text(folder_.path() / "record");
        trial.record.erase(trial.record.rfind('\n') + 1);  // A kill can cut the last line short.
    }
    return trial;
}

}  // namespace rwflow::cli
