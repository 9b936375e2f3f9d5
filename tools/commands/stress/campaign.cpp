#include "tools/commands/stress/campaign.hpp"

#include <fmt/format.h>

#include <rwflow/gpu.hpp>

#include "engine/base/deadline.hpp"
#include "tools/commands/stress/shrink.hpp"

namespace rwflow::stress {
namespace {

using namespace std::chrono_literals;

constexpr int max_reruns = 200;
constexpr int max_hung_engines = 64;

// A race may strike once in many runs. The reruns that it takes to see it again tell how often to try each candidate.
void shrink_finding(Finding& finding, const Campaign& campaign, const std::function<bool()>& wanted) {
    const detail::Deadline deadline = detail::deadline_after(campaign.shrink_time);
    const Verdict::Kind kind = finding.verdict.kind;
    int hung_engines = 0;
    int runs = 0;
    const std::function go_on = [&] {
        return hung_engines < max_hung_engines && !detail::has_passed(deadline) && wanted();
    };
    const std::function see_through = [&] { return wanted(), true; };
    const auto fails_within = [&](int tries, const Program& candidate) {
        const auto program = std::make_shared<const Program>(candidate);
        for (; tries > 0 && go_on(); --tries) {
            Coverage unused;
            ++runs;
            Verdict verdict =
                run_trial(program, campaign.machine, std::min<Seconds>(campaign.patience, 1s), see_through, unused);
            hung_engines += verdict.kind == Verdict::Kind::hang ? 1 : 0;
            if (verdict.kind == kind) {
                finding.verdict = std::move(verdict);
                finding.program = candidate;
                return true;
            }
        }
        return false;
    };
    finding.recurred = fails_within(max_reruns, finding.program);
    if (finding.recurred) {
        static_cast<void>(fails_within(max_reruns, finding.program));
        const int tries = 2 * runs - 1;
        shrink(
            finding.program, [&](const Program& candidate) { return fails_within(tries, candidate); }, go_on);
    }
}

// Four sums, which the processor works on at once.
std::uint64_t digest_of(const Record& record) noexcept {
    std::array<std::uint64_t, 4> sums{};
    for (std::size_t at = 0; at < record.seen.size(); ++at) {
        sums[at % 4] = fold(sums[at % 4], record.seen[at]);
    }
    return fold(fold(sums[0], sums[1]), fold(sums[2], sums[3]));
}

// Fails each write, and then each read. How many there are depends on the schedule, so it goes on until a run has too
// few. `program` becomes the last one that was run.
Verdict fail_disk_in_turn(std::shared_ptr<const Program>& program, const Campaign& campaign,
                          const std::function<bool()>& go_on, Coverage& coverage) {
    const Program plain = *program;
    for (const bool writes : {true, false}) {
        for (std::uint64_t number = 1;; ++number) {
            Program faulty = plain;
            Faults& faults = faulty.faults;
            const std::uint64_t choice = fold(plain.steps.size(), number);
            (writes ? (choice % 2 == 0 ? faults.disk_full : faults.write_error)
                    : (choice % 2 == 0 ? faults.read_error : faults.short_read)) = number;
            faults.disk_failures = choice / 2 % 4 == 0 ? 3 : 1;
            program = std::make_shared<const Program>(std::move(faulty));
            Coverage held;
            Verdict verdict = go_on() ? run_trial(program, campaign.machine, campaign.patience, go_on, held)
                                      : Verdict{.kind = Verdict::Kind::given_up};
            if (verdict.kind != Verdict::Kind::clean) {
                return verdict;
            }
            if ((writes ? verdict.record.disk_writes : verdict.record.disk_reads) < number) {
                break;
            }
            ++coverage.disk_faults;
            coverage.failed_by_disk += held.failed_by_disk;
        }
    }
    return {};
}

}  // namespace

Summary run_campaign(const Campaign& campaign, const std::function<bool(const Summary&)>& go_on) {
    const auto start = detail::Clock::now();
    Summary summary;
    const auto wanted = [&] {
        summary.elapsed = detail::Clock::now() - start;
        summary.interrupted |= !go_on(summary);
        return !summary.interrupted;
    };
    int ticks_of_grace = 1s / tick;
    const std::function keep_waiting = [&] { return wanted() || --ticks_of_grace > 0; };

    while (summary.operations < campaign.operations && wanted() && summary.elapsed < campaign.duration) {
        const std::uint64_t index = campaign.first_program + summary.programs;
        Generated made =
            generate(campaign.seed, index, campaign.dense, campaign.operations - summary.operations, campaign.spilling);
        auto program = std::make_shared<const Program>(std::move(made.program));
        Coverage coverage = summary.coverage;
        Verdict verdict;
        try {
            verdict = run_trial(program, campaign.machine, campaign.patience, keep_waiting, coverage);
            if (verdict.kind == Verdict::Kind::clean && campaign.spilling == Spilling::all_briefly) {
                if (Verdict faulty = fail_disk_in_turn(program, campaign, keep_waiting, coverage);
                    faulty.kind != Verdict::Kind::clean) {
                    verdict = std::move(faulty);
                }
            }
        } catch (const std::exception& error) {
            throw std::runtime_error{
                fmt::format("program {} of seed {} could not run: {}", index, campaign.seed, error.what())};
        }
        if (verdict.kind == Verdict::Kind::clean) {
            ++summary.programs;
            summary.operations += made.operations;
            summary.coverage = coverage;
            summary.digest = fold(summary.digest, program->racing ? made.operations : digest_of(verdict.record));
        } else if (verdict.kind != Verdict::Kind::given_up) {
            const Seconds until_found = detail::Clock::now() - start;
            summary.shrinking = true;
            summary.finding = {index, made.operations, program->steps.size(), *program, std::move(verdict)};
            try {
                shrink_finding(*summary.finding, campaign, wanted);
            } catch (const GpuError&) {  // After a fault, a GPU is lost to the whole process. The finding stands.
            }
            summary.elapsed = until_found;
            return summary;
        }
    }
    summary.elapsed = detail::Clock::now() - start;
    return summary;
}

}  // namespace rwflow::stress
