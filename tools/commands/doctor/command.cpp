// `rwflow doctor`: checks the machine, and gives a fix for each finding.
#include "tools/cli/command.hpp"

#include <algorithm>
#include <array>

#include "engine/base/text.hpp"
#include "tools/cli/concat.hpp"
#include "tools/cli/wording.hpp"
#include "tools/commands/doctor/checks.hpp"

namespace rwflow::doctor {
namespace {

using cli::concat;
using cli::counted;
using cli::Json;

const char* name_of(Level level) {
    constexpr std::array names{"ok", "note", "warning", "problem"};
    return names.at(static_cast<std::size_t>(level));
}

std::string describe(const detail::Machine& machine) {
    const detail::Topology& topology = machine.topology;
    return concat(topology.cpu_model.empty() ? "This machine" : detail::printable(topology.cpu_model), ": ",
                  counted(topology.cores.size(), "core"), ", ", counted(all_cpus(topology).size(), "hardware thread"),
                  ". An engine gets ", counted(static_cast<std::size_t>(default_workers(machine)), "worker"), ".\n\n");
}

std::string describe(const Finding& finding) {
    const std::string head =
        concat("  ", std::left, std::setw(9), name_of(finding.level), std::setw(13), finding.check);
    std::string text = cli::wrapped(head, finding.text);
    if (!finding.fix.empty()) {
        text += cli::wrapped(std::string(head.size(), ' ') + "Fix: ", finding.fix);
    }
    return text;
}

Json to_json(const Scaling& scaling) {
    Json::Array points;
    for (const ScalingPoint& point : scaling.points) {
        points.emplace_back(
            Json::Object{{"workers", point.workers}, {"speedup", point.speedup}, {"cpu_share", point.cpu_share}});
    }
    return Json::Object{{"points", std::move(points)}, {"operation_seconds", scaling.operation_seconds}};
}

class Doctor final : public cli::Command {
    void declare(cli::Arguments& arguments) override {
        arguments.flag("--no-scaling", "Leave out the scaling test, which keeps every core busy for a moment",
                       no_scaling_);
    }

    cli::Result run() override {
        const Survey survey = survey_this_machine();
        const int workers = default_workers(survey.machine);
        std::vector<Finding> findings = check_machine(survey);
        Json scaling_json;
        if (!no_scaling_) {
            const Scaling scaling = measure_scaling(workers);
            findings.push_back(check_scaling(survey.machine, scaling));
            scaling_json = to_json(scaling);
        }

        cli::Result result{.text = describe(survey.machine)};
        Json::Array list;
        for (const Finding& finding : findings) {
            result.text += describe(finding);
            list.emplace_back(Json::Object{{"check", finding.check},
                                           {"level", name_of(finding.level)},
                                           {"text", finding.text},
                                           {"fix", finding.fix.empty() ? Json{} : Json{finding.fix}}});
        }
        const auto problems = static_cast<std::size_t>(std::ranges::count(findings, Level::problem, &Finding::level));
        const auto warnings = static_cast<std::size_t>(std::ranges::count(findings, Level::warning, &Finding::level));
        result.text += concat('\n', counted(problems, "problem"), ", ", counted(warnings, "warning"), ".\n");
        result.json = {{"workers", workers},
                       {"problems", problems},
                       {"warnings", warnings},
                       {"findings", std::move(list)},
                       {"scaling", std::move(scaling_json)}};
        if (problems > 0) {
            const Finding& first = *std::ranges::find(findings, Level::problem, &Finding::level);
            result.failure = concat("the check \"", first.check, "\" failed: ", first.text);
        }
        return result;
    }

    bool no_scaling_ = false;
};

const cli::Registration doctor_command{"doctor", "Check what this machine gives an engine, and how to fix it",
                                       "rwflow doctor\n"
                                       "mpirun -np 1 rwflow doctor --no-scaling --json",
                                       cli::make<Doctor>};

}  // namespace
}  // namespace rwflow::doctor
