#include "tools/cli/command_line.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "engine/base/text.hpp"

namespace rwflow::cli {
namespace {

class Print final : public Command {
public:
    explicit Print(Result result) : result_{std::move(result)} {}
    void declare(CLI::App& /*app*/) override {}
    Result run() override { return result_; }

private:
    Result result_;
};

std::string footer(const std::string& examples) {
    std::string text = "Examples:";
    std::istringstream lines{examples};
    for (std::string line; std::getline(lines, line);) {
        text += "\n  " + line;
    }
    return text + "\n\nExit status: 0 fine, 1 the work or a check failed, 2 bad usage or input.";
}

// Only for the help: `wants_json` reads the flag.
void add_json_flag(CLI::App& app) {
    app.add_flag_callback(
        "--json", [] {}, "Print one JSON object on stdout, and nothing else");
}

[[noreturn]] void refuse(const CLI::App& app, const std::string& cause) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    const std::string command = chosen.empty() ? "" : chosen.front()->get_name() + " ";
    throw std::invalid_argument{cause + ". See \"rwflow " + command + "--help\"."};
}

void refuse_unknown_words(const CLI::App& app) {
    for (const std::string& word : app.remaining(true)) {
        if (word != "--") {
            const char* kind = app.get_subcommands().empty() ? "unknown command " : "unexpected argument ";
            refuse(app, (word.starts_with('-') ? "unknown option " : kind) + detail::quote(word));
        }
    }
}

}  // namespace

std::unique_ptr<Command> parse_command_line(const std::vector<std::string>& words) {
    CLI::App app{"Runs workloads on the rwflow execution engine, and shows how it uses this machine.", "rwflow"};
    app.allow_extras();  // They are refused below, where the user's words can be quoted.
    app.require_subcommand(0, 1);
    app.footer(footer("rwflow run\nrwflow run --help"));
    app.option_defaults()->disable_flag_override();
    bool version = false;
    app.add_flag("--version", version, "Print the version and exit");
    add_json_flag(app);

    const auto dashes = std::find(words.begin(), words.end(), "--");
    const auto name = std::find_if(words.begin(), dashes, [](const auto& word) { return !word.starts_with('-'); });
    auto own_end = words.end();

    std::vector<std::pair<CLI::App*, std::unique_ptr<Command>>> commands;
    for (const Registration* registration : Registration::all()) {
        CLI::App* parser = app.add_subcommand(registration->name, registration->summary);
        parser->footer(footer(registration->examples));
        Command& command = *commands.emplace_back(parser, registration->create()).second;
        command.declare(*parser);
        add_json_flag(*parser);
        if (command.after_dashes() != nullptr && dashes != words.end() && *name == registration->name) {
            command.after_dashes()->assign(dashes + 1, words.end());
            own_end = dashes;
        }
    }

    try {
        app.parse(std::vector<std::string>{std::make_reverse_iterator(own_end), words.rend()});
    } catch (const CLI::CallForHelp&) {
        return std::make_unique<Print>(Result{.text = app.help(), .json = {{"help", app.help()}}});
    } catch (const CLI::ParseError& error) {
        refuse(app, detail::printable(error.what()));
    }
    refuse_unknown_words(app);
    if (version) {
        return std::make_unique<Print>(
            Result{.text = "rwflow " RWFLOW_VERSION "\n", .json = {{"version", RWFLOW_VERSION}}});
    }
    for (auto& [parser, command] : commands) {
        if (parser->parsed()) {
            return std::move(command);
        }
    }
    std::vector<std::string_view> names;
    for (const Registration* registration : Registration::all()) {
        names.emplace_back(registration->name);
    }
    refuse(app, fmt::format("no command given. Choose one of: {}", fmt::join(names, ", ")));
}

bool wants_json(const std::vector<std::string>& words) {
    const auto end_of_options = std::find(words.begin(), words.end(), "--");
    return std::find(words.begin(), end_of_options, "--json") != end_of_options;
}

}  // namespace rwflow::cli
