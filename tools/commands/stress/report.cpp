#include "tools/commands/stress/report.hpp"

#include <fmt/format.h>

#include "tools/cli/result.hpp"
#include "tools/commands/stress/listing.hpp"

namespace rwflow::stress {
namespace {

using cli::Json;

constexpr std::array<std::pair<const char*, std::uint64_t Coverage::*>, 24> counts{
    {{"ran", &Coverage::ran},
     {"skipped", &Coverage::skipped},
     {"failed", &Coverage::failed},
     {"cancelled", &Coverage::cancelled},
     {"injected", &Coverage::injected},
     {"nested", &Coverage::nested},
     {"asynchronous", &Coverage::asynchronous},
     {"on_buffers", &Coverage::on_buffers},
     {"on_devices", &Coverage::on_devices},
     {"on_boxes", &Coverage::on_boxes},
     {"on_aliases", &Coverage::on_aliases},
     {"on_grids", &Coverage::on_grids},
     {"on_objects", &Coverage::on_objects},
     {"coroutines", &Coverage::coroutines},
     {"forks", &Coverage::forks},
     {"reductions", &Coverage::reductions},
     {"launches", &Coverage::launches},
     {"racing", &Coverage::racing},
     {"spilling", &Coverage::spilling},
     {"on_files", &Coverage::on_files},
     {"disk_transfers", &Coverage::disk_transfers},
     {"disk_faults", &Coverage::disk_faults},
     {"failed_by_disk", &Coverage::failed_by_disk},
     {"waits", &Coverage::waits}}};

template <class Value>
std::string row(const char* label, const Value& value) {
    return fmt::format("{:<18}{}\n", label, value);
}

void add_finding(cli::Result& result, const Campaign& campaign, const Finding& finding) {
    const std::string what = describe(finding.program, finding.verdict);
    const std::string command = fmt::format("rwflow stress {} --first-program {} --ops {}", options_of(campaign),
                                            finding.index, finding.operations);
    const std::vector<std::string> lines = list_program(finding.program, finding.verdict.mismatch.at);
    result.failure = fmt::format("program {} of seed {} failed: {}", finding.index, campaign.seed, what);
    result.text += fmt::format("\nProgram {} of seed {} failed. {}", finding.index, campaign.seed,
                               finding.recurred ? fmt::format("Shrunk from {} steps to {}:\n", finding.original_steps,
                                                              finding.program.steps.size())
                                                : "It did not fail again, so it is not shrunk:\n");
    for (const std::string& line : lines) {
        result.text += "  " + line + "\n";
    }
    result.text += fmt::format("Here {}.\nTo run the whole program again: {}\n", what, command);
    result.json["failure"] = {{"kind", finding.verdict.kind == Verdict::Kind::hang ? "hang" : "mismatch"},
                              {"program", finding.index},
                              {"steps", finding.original_steps},
                              {"recurred", finding.recurred},
                              {"shrunk", lines},
                              {"command", command}};
}

}  // namespace

std::string options_of(const Campaign& campaign) {
    const Machine& machine = campaign.machine;
    return fmt::format("--seed {}{} --workers {}{}{}{}", campaign.seed, campaign.dense ? " --dense" : "",
                       machine.workers, machine.gpu.empty() ? "" : " --device " + machine.gpu,
                       machine.directory.empty() ? "" : " --spill " + machine.directory,
                       campaign.spilling == Spilling::all_briefly ? " --disk-faults" : "");
}

cli::Result report(const Campaign& campaign, const Summary& summary) {
    const double seconds = summary.elapsed.count();
    const double rate = static_cast<double>(summary.operations) / seconds;
    const std::string digest = fmt::format("{:016x}", summary.digest);
    cli::Result result;
    result.text = row("seed", campaign.seed) + row("workers", campaign.machine.workers) +
                  row("operations", fmt::format("{} in {} programs", summary.operations, summary.programs));
    Json coverage = Json::object();
    for (const auto& [name, count] : counts) {
        result.text += row(fmt::format("  {}", name).c_str(), summary.coverage.*count);
        coverage[name] = summary.coverage.*count;
    }
    result.text += row("time", fmt::format("{:.2f} s, {:.2f} million operations a second{}", seconds, rate / 1e6,
                                           summary.interrupted ? ", interrupted" : ""));
    result.text += row("digest", digest) + row("matches serial", summary.finding ? "NO" : "yes");
    result.json = {{"seed", campaign.seed},
                   {"workers", campaign.machine.workers},
                   {"operations", summary.operations},
                   {"programs", summary.programs},
                   {"coverage", std::move(coverage)},
                   {"seconds", seconds},
                   {"operations_per_second", rate},
                   {"interrupted", summary.interrupted},
                   {"digest", digest},
                   {"matches_serial", !summary.finding}};
    if (summary.finding) {
        add_finding(result, campaign, *summary.finding);
    }
    return result;
}

}  // namespace rwflow::stress
