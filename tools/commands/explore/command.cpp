// rwflow explore: the search of engine/determinism, over a program. See docs/reference/determinism.md.
#include "tools/cli/command.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "engine/base/text.hpp"
#include "tools/cli/progress.hpp"
#include "tools/commands/explore/junit.hpp"
#include "tools/commands/explore/program.hpp"

namespace rwflow::cli {
namespace {

constexpr double first_timeout_seconds = 60;
constexpr double least_timeout_seconds = 5;
constexpr double timeout_factor = 10;

struct VerdictText {
    const char* key;
    const char* failure;
};
// In the order of `Exploration::Verdict`.
constexpr std::array<VerdictText, 6> verdicts{{
    {"deterministic", ""},
    {"schedule_matters", "the program's result depends on the schedule"},
    {"unrepeatable", "the program's result differs between runs under one schedule"},
    {"no_engine", "the program never made an engine"},
    {"serial_crash", "the program crashes even in push order"},
    {"serial_hang", "the program hangs even in push order"},
}};

std::string for_shell(const std::string& word) {
    constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@%";
    if (!word.empty() && word.find_first_not_of(plain) == std::string::npos) {
        return word;
    }
    const bool printable = detail::printable(word) == word;
    std::string escaped;
    for (const char letter : word) {
        escaped += letter == '\''                 ? (printable ? "'\\''" : "\\'")
                   : letter == '\\' && !printable ? "\\\\"
                                                  : std::string{letter};
    }
    return fmt::format("{}{}'", printable ? "'" : "$'", detail::printable(escaped));
}

class Explore final : public Command {
public:
    void declare(CLI::App& app) override {
        app.add_option("--runs", options_.runs, "How many seeds to try (default: 64)")
            ->type_name("N")
            ->transform(within(1, 1'000'000));
        app.add_option("--timeout", timeout_seconds_,
                       "A longer run counts as hung (default: 60 for the first, then 5 + 10 times its time)")
            ->type_name("SECONDS")
            ->transform(within<double>(0.1, 1e6));
        app.add_flag("--stderr", compare_stderr_, "Compare stderr too");
        app.add_option("--junit", junit_path_, "Write the result as JUnit XML")->type_name("FILE");
        app.add_option("--save", save_path_, "Save the schedule that changes the result")->type_name("FILE");
    }

    std::vector<std::string>* after_dashes() override { return &words_; }

    Result run() override {
        if (words_.empty()) {
            throw std::invalid_argument{"no program given. Put it after --, as in \"rwflow explore -- ./program\"."};
        }
        options_.save_to = save_path_.value_or("");
        write_junit("");  // A bad path fails now, and no old verdict outlives a search that is stopped.
        const auto start = detail::Clock::now();
        const Exploration found = search();
        const VerdictText& verdict = verdicts.at(static_cast<std::size_t>(found.verdict));
        write_junit(junit_report(command_line(), found, verdict.key, seconds_since(start)));
        return {found.report, to_json(found, verdict.key), verdict.failure};
    }

private:
    static double seconds_since(detail::Clock::time_point start) {
        return std::chrono::duration<double>{detail::Clock::now() - start}.count();
    }

    Exploration search() {
        ExploredProgram program{words_, compare_stderr_};
        Progress progress{"exploring"};
        std::optional<double> limit_seconds = timeout_seconds_;
        std::uint64_t seed = 0;
        const auto run = [&](const detail::SchedulePlan& plan) {
            const auto start = detail::Clock::now();
            detail::Trial trial = program.run(plan, limit_seconds.value_or(first_timeout_seconds));
            limit_seconds = limit_seconds.value_or(least_timeout_seconds + timeout_factor * seconds_since(start));
            seed = std::max(seed, plan.seed);
            progress.show(static_cast<double>(seed), options_.runs);
            return trial;
        };
        return detail::search_schedules({run, [&](const std::string& schedule) { return command_for(schedule); }},
                                        options_);
    }

    [[nodiscard]] std::string command_line() const {
        std::vector<std::string> quoted;
        std::ranges::transform(words_, std::back_inserter(quoted), for_shell);
        return fmt::format("{}", fmt::join(quoted, " "));
    }
    [[nodiscard]] std::string command_for(const std::string& schedule) const {
        return "RWFLOW_SCHEDULE=" + for_shell(schedule) + ' ' + command_line();
    }

    void write_junit(const std::string& text) const {
        try {
            const std::string failure =
                junit_path_ ? detail::ScheduleSession::file_sink(*junit_path_, false)(text) : "";
            if (!failure.empty()) {
                throw std::invalid_argument{failure};
            }
        } catch (const std::invalid_argument& error) {
            throw std::invalid_argument{"cannot write " + detail::quote(*junit_path_) + ": " + error.what()};
        }
    }

    [[nodiscard]] Json to_json(const Exploration& found, const char* verdict) const {
        Json names = Json::array();
        Json pair = Json::array();
        for (const Exploration::Party& party : found.pair) {
            names.emplace_back(party.name);
            pair.push_back({{"name", party.name}, {"location", party.location}, {"declared", party.declared}});
        }
        const bool shown = !found.schedule.empty();
        return {{"deterministic", found.deterministic()},
                {"verdict", verdict},
                {"runs", found.runs},
                {"schedule", shown ? Json(found.schedule) : Json()},
                {"ops", std::move(names)},
                {"pair", std::move(pair)},
                {"command", shown ? Json(command_for(found.schedule)) : Json()},
                {"warnings", found.warnings},
                {"report", found.report}};
    }

    ExploreOptions options_;
    std::optional<double> timeout_seconds_;
    bool compare_stderr_ = false;
    std::optional<std::string> junit_path_;
    std::optional<std::string> save_path_;
    std::vector<std::string> words_;
};

const Registration explore_command{"explore", "Search for a schedule that changes a program's output or exit status",
                                   "rwflow explore -- ./program input.txt\n"
                                   "rwflow explore --runs 500 --junit explore.xml -- ./program",
                                   make<Explore>};

}  // namespace
}  // namespace rwflow::cli
