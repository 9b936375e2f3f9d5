// rwflow stress: its options, its progress and its signals. See docs/reference/stress.md.
#include "tools/cli/command.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <climits>
#include <cmath>
#include <csignal>
#include <rwflow/engine.hpp>

#include "engine/base/text.hpp"
#include "tools/cli/progress.hpp"
#include "tools/commands/stress/report.hpp"
#include "tools/commands/stress/scratch.hpp"

namespace rwflow::stress {
namespace {

constexpr std::array<std::uint64_t, 3> default_operations{10'000'000, 200'000, 2000};  // For each `Spilling`.

std::atomic<bool> interrupted{false};

// A second signal ends the process.
void catch_interrupts() {
    struct sigaction action {};
    action.sa_handler = [](int) { interrupted.store(true, std::memory_order_relaxed); };
    action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
}

// A crash cannot be shrunk, but it can say which program it was in.
class CrashNote {
public:
    static void install(const Campaign& campaign) {
        prefix =
            fmt::format("\nrwflow: crashed; to try again: rwflow stress {} --first-program ", options_of(campaign));
        struct sigaction action {};
        action.sa_handler = write_note;
        for (std::size_t index = 0; index < signals.size(); ++index) {
            sigaction(signals[index], &action, &before[index]);
        }
    }

    static inline std::atomic<std::uint64_t> program{0};

private:
    // The fault recurs, or `abort` raises again, for the handlers of before: a sanitizer's, or none.
    static void write_note(int signal) {
        std::array<char, 24> number{};
        char* end = std::to_chars(number.begin(), number.end() - 1, program.load(std::memory_order_relaxed)).ptr;
        *end++ = '\n';
        [[maybe_unused]] const bool said = ::write(STDERR_FILENO, prefix.data(), prefix.size()) > 0 &&
                                           ::write(STDERR_FILENO, number.data(), end - number.data()) > 0;
        for (std::size_t index = 0; index < signals.size(); ++index) {
            sigaction(signals[index], &before[index], nullptr);
        }
        static_cast<void>(std::raise(signal));
    }

    static constexpr std::array signals{SIGSEGV, SIGBUS, SIGILL, SIGABRT};
    static inline std::array<struct sigaction, signals.size()> before{};
    static inline std::string prefix;
};

// CLI11's `AsNumberWithUnit` would take "m" for a minute.
CLI::Validator time_in_seconds() {
    const auto check = [](std::string& text) {
        double value = 0;
        const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
        const std::string_view unit{stop, text.data() + text.size()};
        value *= unit.empty() || unit == "s" ? 1 : unit == "ms" ? 1e-3 : unit == "m" ? 60 : unit == "h" ? 3600 : 0;
        if (error == std::errc{} && value >= 1e-3 && value <= 365 * 86400) {  // NaN fails here too.
            text = fmt::format("{}", value);
            return std::string{};
        }
        return detail::quote(text) + " is not a time from 1ms to a year, such as 30s, 10m or 2h";
    };
    return {check, ""};
}

class Stress final : public cli::Command {
    void declare(CLI::App& app) override {
        app.add_option("--seed", seed_, "Chooses the programs (default: 1)")
            ->type_name("S")
            ->transform(cli::within(0, INT_MAX));
        app.add_option("--ops", operations_,
                       "Stop after so many operations (default: 10000000, fewer with --spill or --disk-faults, and "
                       "no limit with --duration)")
            ->type_name("N")
            ->transform(cli::within<double>(1, 1e15));
        app.add_option("--duration", duration_, "Stop after so long, such as 30s, 10m or 2h")
            ->type_name("T")
            ->transform(time_in_seconds());
        cli::add_workers_option(app, workers_);
        app.add_option("--device", device_, "Also use this GPU, such as cuda:0")->type_name("NAME");
        app.add_flag("--dense", dense_,
                     "Run only short programs that are dense with features: slower, but more varied");
        app.add_option("--spill", spill_,
                       "Run only programs that spill, in this directory, under budgets near their largest operation")
            ->type_name("DIR");
        app.add_flag("--disk-faults", disk_faults_,
                     "Run short programs that spill, with a fault at each read and write in turn");
        app.add_option("--first-program", first_program_, "Start at this program of the seed (default: 0)")
            ->type_name("K")
            ->transform(cli::within(0, INT_MAX));
        app.add_option("--watchdog", watchdog_, "A program that makes no progress for so long has hung (default: 20s)")
            ->type_name("T")
            ->transform(time_in_seconds());
    }

    [[nodiscard]] Campaign plan() const {
        Campaign campaign{.seed = static_cast<std::uint64_t>(seed_),
                          .first_program = static_cast<std::uint64_t>(first_program_),
                          .dense = dense_,
                          .spilling = disk_faults_ ? Spilling::all_briefly
                                      : spill_     ? Spilling::all
                                                   : Spilling::some};
        campaign.operations = duration_ ? UINT64_MAX : default_operations[static_cast<std::size_t>(campaign.spilling)];
        campaign.machine.directory = spill_.value_or("");
        const Scratch usable{campaign.machine.directory};
        if (operations_) {
            if (*operations_ != std::floor(*operations_)) {
                throw std::invalid_argument{fmt::format("--ops is {:g}. Give a whole number.", *operations_)};
            }
            campaign.operations = static_cast<std::uint64_t>(*operations_);
        }
        campaign.duration = duration_ ? Seconds{*duration_} : campaign.duration;
        campaign.patience = watchdog_ ? Seconds{*watchdog_} : campaign.patience;
        // The programs' own engines are silent, so this one gives any warning about the machine.
        Engine engine{Options{.workers = workers_}};
        campaign.machine.workers = engine.workers();
        if (device_ && engine.device(*device_).is_gpu()) {
            campaign.machine.gpu = *device_;
        }
        return campaign;
    }

    cli::Result run() override {
        const Campaign campaign = plan();
        catch_interrupts();
        CrashNote::install(campaign);
        cli::Progress progress{"stress"};
        const Summary result = run_campaign(campaign, [&](const Summary& summary) {
            CrashNote::program.store(campaign.first_program + summary.programs, std::memory_order_relaxed);
            if (progress.due()) {
                const auto done = static_cast<double>(summary.operations);
                const double seconds = summary.elapsed.count();
                progress.relabel(summary.shrinking ? "a program failed; shrinking it"
                                                   : fmt::format("{:.1f} M operations, {:.1f} M/s", done / 1e6,
                                                                 done / 1e6 / seconds));
                progress.show(
                    std::max(done / static_cast<double>(campaign.operations), seconds / campaign.duration.count()), 1);
            }
            return !interrupted.load(std::memory_order_relaxed);
        });
        return report(campaign, result);
    }

    int seed_ = 1;
    int workers_ = 0;
    int first_program_ = 0;
    bool dense_ = false;
    bool disk_faults_ = false;
    std::optional<std::string> spill_;
    std::optional<double> operations_;
    std::optional<double> duration_;
    std::optional<double> watchdog_;
    std::optional<std::string> device_;
};

const cli::Registration stress_command{"stress", "Check the engine on this machine with random programs",
                                       "rwflow stress --duration 10m\n"
                                       "rwflow stress --seed 7 --ops 1000000 --workers 4 --json\n"
                                       "rwflow stress --spill /tmp --disk-faults\n"
                                       "rwflow stress --device cuda:0",
                                       cli::make<Stress>};

}  // namespace
}  // namespace rwflow::stress
