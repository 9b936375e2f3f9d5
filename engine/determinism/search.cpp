#include "engine/determinism/search.hpp"

#include <algorithm>
#include <stdexcept>

#include "engine/base/fold.hpp"
#include "engine/base/text.hpp"
#include "engine/determinism/declared.hpp"
#include "engine/determinism/shrink.hpp"

namespace rwflow::detail {
namespace {

using Verdict = Exploration::Verdict;
using PlanKind = SchedulePlan::Kind;

std::string labelled(const std::string& label, const std::string& text) {
    constexpr std::size_t width = 11;
    return "    " + label + ':' + std::string(width - std::min(width - 1, label.size() + 1), ' ') + text + '\n';
}

// The line around the byte at `at`, from shortly before that.
std::string excerpt(std::string_view text, std::size_t at) {
    constexpr std::size_t context_bytes = 60;
    const std::size_t line = at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
    const std::size_t first = std::max(line, at - std::min(at, context_bytes));
    if (line == text.size()) {
        return "(nothing)";
    }
    return (first != line ? "..." : "") + quote(text.substr(first, text.find('\n', at) - first));
}

std::string compare(const char* stream, const CapturedOutput& one, const CapturedOutput& other,
                    const std::string& other_label) {
    if (one == other) {
        return {};
    }
    const std::string_view first = one.start();
    const std::string_view second = other.start();
    const auto at = static_cast<std::size_t>(std::ranges::mismatch(first, second).in1 - first.begin());
    if (at == CapturedOutput::kept_bytes) {
        return std::string{"  The "} + stream + " differs after its first 4 MiB:\n" +
               labelled("serial", std::to_string(one.size_bytes()) + " bytes") +
               labelled(other_label, std::to_string(other.size_bytes()) + " bytes");
    }
    const auto line = std::ranges::count(first.substr(0, at), '\n') + 1;
    return std::string{"  The "} + stream + " differs in line " + std::to_string(line) + ":\n" +
           labelled("serial", excerpt(first, at)) + labelled(other_label, excerpt(second, at));
}

std::string last_words(const Trial& trial) {
    std::string text;
    for (std::string_view rest = trial.last_words; !rest.empty();) {
        const std::string_view line = rest.substr(0, rest.find('\n'));
        text += "    " + printable(line) + '\n';
        rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    }
    return text.empty() ? text : "  Its stderr ends:\n" + text;
}

std::string compare(const Trial& serial, const Trial& other, const std::string& label) {
    std::string outputs =
        compare("output", serial.output, other.output, label) + compare("stderr", serial.errors, other.errors, label);
    if (serial.status == other.status) {
        return outputs;
    }
    return "  The program ends differently:\n" + labelled("serial", serial.status) + labelled(label, other.status) +
           last_words(other) + (other.ending == Trial::Ending::finished ? outputs : "");
}

// Only the start of an operation says what that is.
ScheduleEvent with_operation(ScheduleEvent event, const Script& script, std::string& declared) {
    const auto start = std::ranges::find(script.events, operation_of(event.id), &ScheduleEvent::id);
    if (start != script.events.end()) {
        event.name = start->name;
        event.location = start->location;
        declared = is_host_event(event.id) ? "" : start->detail;
    }
    return event;
}

class Search {
public:
    Search(const SearchSubject& subject, const ExploreOptions& options) : subject_{subject}, options_{options} {}

    Exploration run() {
        serial_ = subject_.run({PlanKind::serial});
        if (serial_is_sound()) {
            try_seeds();
        }
        for (const std::string& warning : result_.warnings) {
            result_.report += "Warning: " + warning + ".\n";
        }
        return std::move(result_);
    }

private:
    void conclude(Verdict verdict, std::string report) {
        result_.verdict = verdict;
        result_.report = std::move(report);
    }
    void warn(const std::string& text) {
        if (std::ranges::find(result_.warnings, text) == result_.warnings.end()) {
            result_.warnings.push_back(text);
        }
    }
    [[nodiscard]] std::string how_to_reproduce(const std::string& schedule) const {
        return "  To reproduce it:\n    " + subject_.command(schedule) + '\n';
    }

    bool serial_is_sound() {
        if (serial_.ending != Trial::Ending::finished) {
            conclude(serial_.ending == Trial::Ending::hung ? Verdict::serial_hang : Verdict::serial_crash,
                     "Even in push order the program " + serial_.status + ", so there is nothing to compare with.\n" +
                         last_words(serial_) + how_to_reproduce("serial"));
            return false;
        }
        if (serial_.record.empty()) {
            conclude(Verdict::no_engine, "The program " + serial_.status +
                                             " without having made an engine, so no schedule was tried.\n" +
                                             last_words(serial_) +
                                             "  Check that it gets as far as its rwflow::Engine, and that nothing "
                                             "hides the schedule from it.\n");
            return false;
        }
        if (serial_.failed) {
            warn("even in push order the program " + serial_.status);
        }
        if (serial_.record.find('"') == std::string::npos) {
            warn("the program pushes no operation");
        }
        return serial_repeats();
    }

    bool serial_repeats() {
        const Trial again = subject_.run({PlanKind::serial});
        if (!again.same_result(serial_)) {
            conclude(Verdict::unrepeatable,
                     "Two serial runs already differ, so no schedule can be judged.\n" +
                         compare(serial_, again, "again") +
                         "  Leave times, addresses and unseeded random numbers out of the result, and start each run "
                         "from the same state.\n");
        }
        return again.same_result(serial_);
    }

    void try_seeds() {
        while (result_.runs < options_.runs) {
            const SchedulePlan plan{PlanKind::seed, static_cast<std::uint64_t>(++result_.runs)};
            const Trial trial = subject_.run(plan);
            for (const std::string& note : notes_in(trial.record)) {
                warn(note);
            }
            if (!trial.same_result(serial_)) {
                if (serial_repeats()) {
                    explain(plan, trial);
                }
                return;
            }
        }
        conclude(Verdict::deterministic, "The result is that of the serial run under " + std::to_string(result_.runs) +
                                             (result_.runs == 1 ? " schedule.\n" : " schedules.\n"));
    }

    void explain(const SchedulePlan& plan, const Trial& trial) {
        const Script serial = parse_script(serial_.record);
        const Script failing = parse_script(trial.record.empty() ? Script::header : trial.record);
        const bool one_process = serial.processes == 1 && failing.processes == 1;
        Trial shown;
        const auto rerun = [&](Script script, bool with_events) {
            shown = subject_.run({.kind = PlanKind::script, .script = std::make_shared<Script>(std::move(script))});
            return Rerun{!shown.same_result(serial_),
                         with_events && !shown.record.empty() ? parse_script(shown.record) : Script{}};
        };
        result_.schedule = plan.text();
        if (const auto pair = one_process ? shrink_to_pair(serial, failing, rerun) : std::nullopt) {
            explain_pair(*pair, serial, std::move(shown));
        } else if (notes_in(trial.record).empty() && subject_.run(plan).same_result(serial_)) {
            result_.schedule.clear();
            conclude(Verdict::unrepeatable, "One run under " + plan.text() +
                                                " differs from the serial run and the next does not, so the result "
                                                "depends on more than the schedule.\n" +
                                                compare(serial_, trial, "once"));
        } else {
            if (one_process) {
                save(failing);
            }
            conclude(Verdict::schedule_matters,
                     "The result depends on the schedule, but no single pair could be blamed: " +
                         std::string{one_process ? "the program does not follow the orders in between"
                                                 : "several processes make engines. Explore one of them alone"} +
                         ".\n" + compare(serial_, trial, plan.text()) + how_to_reproduce(result_.schedule));
        }
    }

    // The shortest way to show it is to hold the first back, and change nothing else. Some need more than that.
    void explain_pair(const SwappedPair& pair, const Script& serial, Trial shown) {
        if (save(pair.failing)) {
            result_.schedule = "replay:" + options_.save_to;
        }
        if (is_start(pair.first.id)) {
            const SchedulePlan swap{.kind = PlanKind::swap, .held = pair.first.id, .until = pair.second.id};
            if (Trial trial = subject_.run(swap); !trial.same_result(serial_)) {
                result_.schedule = swap.text();
                shown = std::move(trial);
            }
        }
        std::string report = "The result depends on the order of these two, and nothing orders them:\n";
        WrappedMemory memory{serial};
        for (const ScheduleEvent& each : {pair.first, pair.second}) {
            std::string declared;
            const ScheduleEvent event = with_operation(each, serial, declared);
            declared = memory.with_offsets(declared);
            const bool host = is_host_event(event.id);
            report += "  " + describe_event(event) + '\n';
            report += host ? "" : "    declares " + (declared.empty() ? "nothing" : declared) + '\n';
            result_.pair.push_back({host                 ? "host"
                                    : event.name.empty() ? event.location
                                                         : event.name,
                                    event.location, std::move(declared)});
        }
        conclude(Verdict::schedule_matters,
                 report + advice(pair) + compare(serial_, shown, "swapped") + how_to_reproduce(result_.schedule));
    }

    [[nodiscard]] std::string advice(const SwappedPair& pair) const {
        if (is_host_event(pair.first.id) || is_host_event(pair.second.id)) {
            return "  Before the host thread touches the operation's data, call wait(v) to read it, or wait(write(v)) "
                   "to change it.\n";
        }
        const auto commutes = [](const Exploration::Party& party) {
            return party.declared.starts_with("commute ") || party.declared.find(", commute ") != std::string::npos;
        };
        return std::string{"  Declare the data that they share in both, as a write in each that changes it.\n"} +
               (std::ranges::all_of(result_.pair, commutes) ? "  If they do not really commute, declare writes.\n"
                                                            : "");
    }

    bool save(const Script& script) {
        if (options_.save_to.empty()) {
            return false;
        }
        try {
            const std::string failure = ScheduleSession::file_sink(options_.save_to, false)(format_script(script));
            return failure.empty() ? true : throw std::invalid_argument{failure};
        } catch (const std::invalid_argument& error) {
            warn("the schedule cannot be saved to " + quote(options_.save_to) + ": " + error.what());
            return false;
        }
    }

    const SearchSubject& subject_;
    const ExploreOptions& options_;
    Trial serial_;
    Exploration result_;
};

}  // namespace

void CapturedOutput::append(std::string_view text) {
    const std::string_view kept = text.substr(0, kept_bytes - start_.size());
    start_ += kept;
    digest_ = fold_text(text.substr(kept.size()), digest_);
    size_bytes_ += text.size();
}

Exploration search_schedules(const SearchSubject& subject, const ExploreOptions& options) {
    if (options.runs < 1) {
        throw std::invalid_argument{"cannot explore: ExploreOptions::runs is " + std::to_string(options.runs) +
                                    ", not 1 or more"};
    }
    return Search{subject, options}.run();
}

}  // namespace rwflow::detail
