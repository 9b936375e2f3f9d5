// `rwflow doctor`: checks the machine, and gives a fix for each finding.
#include "tools/cli/command.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/base/text.hpp"
#include "tools/cli/wording.hpp"
#include "tools/commands/doctor/checks.hpp"

namespace rwflow::doctor {
namespace {

using cli::counted;
using cli::Json;

const char* name_of(Level level) {
    constexpr std::array names{"ok", "note", "warning", "problem"};
    return names.at(static_cast<std::size_t>(level));
}

std::string describe(const detail::Machine& machine) {
    const detail::Topology& topology = machine.topology;
    return fmt::format("{}: {}, {}. An engine gets {}.\n\n",
                       topology.cpu_model.empty() ? "This machine" : detail::printable(topology.cpu_model),
                       counted(topology.cores.size(), "core"), counted(all_cpus(topology).size(), "hardware thread"),
                       counted(static_cast<std::size_t>(default_workers(machine)), "worker"));
}

std::string describe(const Finding& finding) {
    const std::string head = fmt::format("  {:<9}{:<13}", name_of(finding.level), finding.check);
    std::string text = cli::wrapped(head, finding.text);
    if (!finding.fix.empty()) {
        text += cli::wrapped(std::string(head.size(), ' ') + "Fix: ", finding.fix);
    }
    return text;
}

Json to_json(const Scaling& scaling) {
    Json points = Json::array();
    for (const ScalingPoint& point : scaling.points) {
        points.push_back({{"workers", point.workers}, {"speedup", point.speedup}, {"cpu_share", point.cpu_share}});
    }
    return {{"points", std::move(points)}, {"operation_seconds", scaling.operation_seconds}};
}

class Doctor final : public cli::Command {
    void declare(CLI::App& app) override {
        app.add_flag("--no-scaling", no_scaling_,
                     "Leave out the scaling test, which keeps every core busy for a moment");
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
        Json list = Json::array();
        for (const Finding& finding : findings) {
            result.text += describe(finding);
            list.push_back({{"check", finding.check},
                            {"level", name_of(finding.level)},
                            {"text", finding.text},
                            {"fix", finding.fix.empty() ? Json() : Json(finding.fix)}});
        }
        const auto problems = static_cast<std::size_t>(std::ranges::count(findings, Level::problem, &Finding::level));
        const auto warnings = static_cast<std::size_t>(std::ranges::count(findings, Level::warning, &Finding::level));
        result.text += fmt::format("\n{}, {}.\n", counted(problems, "problem"), counted(warnings, "warning"));
        result.json = {{"workers", workers},
                       {"problems", problems},
                       {"warnings", warnings},
                       {"findings", std::move(list)},
                       {"scaling", std::move(scaling_json)}};
        if (problems > 0) {
            const Finding& first = *std::ranges::find(findings, Level::problem, &Finding::level);
            result.failure = fmt::format("the check \"{}\" failed: {}", first.check, first.text);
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
