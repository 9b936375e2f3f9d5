#include "tools/commands/stress/report.hpp"

#include "tools/cli/concat.hpp"
#include "tools/commands/stress/listing.hpp"

namespace rwflow::stress {
namespace {

using cli::concat;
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
    return concat(std::left, std::setw(18), label, value, "\n");
}

void add_finding(cli::Result& result, const Campaign& campaign, const Finding& finding) {
    const std::string what = describe(finding.program, finding.verdict);
    const std::string command = concat("rwflow stress ", options_of(campaign), " --first-program ", finding.index,
                                       " --ops ", finding.operations);
    const std::vector<std::string> lines = list_program(finding.program, finding.verdict.mismatch.at);
    result.failure = concat("program ", finding.index, " of seed ", campaign.seed, " failed: ", what);
    result.text += concat("\nProgram ", finding.index, " of seed ", campaign.seed, " failed. ",
                          finding.recurred ? concat("Shrunk from ", finding.original_steps, " steps to ",
                                                    finding.program.steps.size(), ":\n")
                                           : "It did not fail again, so it is not shrunk:\n");
    for (const std::string& line : lines) {
        result.text += "  " + line + "\n";
    }
    result.text += concat("Here ", what, ".\nTo run the whole program again: ", command, "\n");
    result.json.emplace_back("failure",
                             Json::Object{{"kind", finding.verdict.kind == Verdict::Kind::hang ? "hang" : "mismatch"},
                                          {"program", finding.index},
                                          {"steps", finding.original_steps},
                                          {"recurred", finding.recurred},
                                          {"shrunk", Json::array_of(lines)},
                                          {"command", command}});
}

}  // namespace

std::string options_of(const Campaign& campaign) {
    const Machine& machine = campaign.machine;
    return concat("--seed ", campaign.seed, campaign.dense ? " --dense" : "", " --workers ", machine.workers,
                  machine.gpu.empty() ? "" : " --device " + machine.gpu,
                  machine.directory.empty() ? "" : " --spill " + machine.directory,
                  campaign.spilling == Spilling::all_briefly ? " --disk-faults" : "");
}

cli::Result report(const Campaign& campaign, const Summary& summary) {
    const double seconds = summary.elapsed.count();
    const double rate = static_cast<double>(summary.operations) / seconds;
    const std::string digest = concat(std::hex, std::setfill('0'), std::setw(16), summary.digest);
    cli::Result result;
    result.text = row("seed", campaign.seed) + row("workers", campaign.machine.workers) +
                  row("operations", concat(summary.operations, " in ", summary.programs, " programs"));
    Json::Object coverage;
    for (const auto& [name, count] : counts) {
        result.text += row(concat("  ", name).c_str(), summary.coverage.*count);
        coverage.emplace_back(name, summary.coverage.*count);
    }
    result.text += row("time", concat(cli::fixed(seconds, 2), " s, ", cli::fixed(rate / 1e6, 2),
                                      " million operations a second", summary.interrupted ? ", interrupted" : ""));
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
