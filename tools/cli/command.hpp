// What a command of the rwflow program is, and how it joins the program. See docs/reference/cli.md.
//
//     class Count final : public cli::Command {
//         void declare(cli::Arguments& arguments) override { arguments.workers(workers_); }
//         cli::Result run() override {
//             const int count = Engine{Options{.workers = workers_}}.workers();
//             return {.text = std::to_string(count) + " workers\n", .json = {{"workers", count}}};
//         }
//         int workers_ = 0;
//     };
//     const cli::Registration count_command{"count", "Count the workers", "rwflow count --json", cli::make<Count>};
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tools/cli/arguments.hpp"
#include "tools/cli/json.hpp"

namespace rwflow::cli {

/// What a command has found. The program prints `text`, or `json` if the user gave `--json`.
struct Result {
    std::string text{};
    Json::Object json{};
    /// If not empty, which check failed. It goes to stderr and under the key `error`; the exit status is 1.
    std::string failure{};
};

/// A command never writes to stdout itself. Warnings go to stderr.
class Command {
public:
    Command() = default;
    Command(const Command&) = delete;
    Command& operator=(const Command&) = delete;
    virtual ~Command() = default;

    /// Binds options to members. Every command gets `--help` and `--json` without asking.
    virtual void declare(Arguments& arguments) = 0;

    /// @throws std::invalid_argument  for bad usage or input: exit status 2. Anything else gives 1.
    virtual Result run() = 0;
};

template <class Derived>
std::unique_ptr<Command> make() {
    return std::make_unique<Derived>();
}

/// Adds a command to the program. Define one at namespace scope, in a file listed in `tool_sources`.
class Registration {
public:
    using Factory = std::unique_ptr<Command> (*)();

    /// `usage_examples` holds one command line per line.
    Registration(const char* command_name, const char* one_line_summary, const char* usage_examples,
                 Factory factory) noexcept;
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;

    /// Every command, sorted by name.
    static std::vector<const Registration*> all();

    const char* name;
    const char* summary;
    const char* examples;
    Factory create;

private:
    const Registration* next_;
};

}  // namespace rwflow::cli
