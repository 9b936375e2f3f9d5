// What a command of the rwflow program is, and how it joins the program. See docs/reference/cli.md.
//
//     class Count final : public cli::Command {
//         void declare(CLI::App& app) override { cli::add_workers_option(app, workers_); }
//         cli::Result run() override {
//             const int count = Engine{Options{.workers = workers_}}.workers();
//             return {.text = std::to_string(count) + " workers\n", .json = {{"workers", count}}};
//         }
//         int workers_ = 0;
//     };
//     const cli::Registration count_command{"count", "Count the workers", "rwflow count --json", cli::make<Count>};
//
// Only the files in `tool_sources` include this header. They compile as one unit without optimisation, because CLI11
// and nlohmann-json take long to compile. So work that must be fast belongs in a library.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tools/cli/options.hpp"
#include "tools/cli/result.hpp"

namespace rwflow::cli {

/// A command never writes to stdout itself. Warnings go to stderr.
class Command {
public:
    Command() = default;
    Command(const Command&) = delete;
    Command& operator=(const Command&) = delete;
    virtual ~Command() = default;

    /// Binds options to members. Every command gets `--help` and `--json` without asking.
    virtual void declare(CLI::App& app) = 0;

    /// Where to store the words after `--`, as they are. If null, they are positional arguments.
    virtual std::vector<std::string>* after_dashes() { return nullptr; }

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
