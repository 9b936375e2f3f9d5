// The verdict on bodies that hold a thread, and no CPU.
#include <fmt/format.h>
#include "tools/commands/report/phrases.hpp"

#include "tools/commands/report/verdict.hpp"

namespace rwflow::report {

void explain_blocked_bodies(const Trace& trace, const Analysis& analysis, Verdict& verdict) {
    const Losses& losses = analysis.losses;
    const Process& process = trace.main_process();
    const bool on_workers = losses.asleep_ns >= losses[Cause::blocked];
    const Kind& kind = analysis.kinds.list[process.sleeper != none ? analysis.kinds.of_site[process.sleeper] : 0];
    const std::string sleeper = named(kind.name, trace.location_of(kind.longest));
    const std::string cost =
        fmt::format("{} of the time of {}", percent((losses.asleep_ns + losses[Cause::blocked]) / trace.makespan_ns()),
                    cli::counted(analysis.cores, "core"));
    const auto conclude = [&](const char* subject, const char* limit, const char* awaited) {
        verdict.subject = subject;
        verdict.headline = fmt::format("Limited by {}", limit);
        verdict.evidence = on_workers ? fmt::format("The bodies slept for {} of their time, {}.",
                                                    percent(process.asleep_share), awaited)
                                      : fmt::format("Bodies slept {}, where more of them would only queue.", awaited);
        verdict.evidence += fmt::format(" That cost {}.", cost);
    };
    switch (on_workers ? losses.asleep_on : losses.queued_at) {
        case ThreadState::interpreter:
            conclude("gil", "Python's GIL", "waiting for the GIL");
            verdict.evidence += " Only one thread runs Python code at a time, on any number of cores.";
            verdict.advice = {
                fmt::format("Do the work of {} in large calls that release the GIL, as those of NumPy and PyTorch do.",
                            sleeper),
                "Or let each body hand its work to another process, as with a ProcessPoolExecutor, and wait for it."};
            break;
        case ThreadState::lock:
            conclude("lock", "a lock that bodies share", "on a lock or waiting for another thread");
            verdict.advice = {
                fmt::format("Let {} do its work outside the lock, or give each operation data of its own.", sleeper),
                "If a body waits for a thread of yours, use push_async, and let that thread settle the Completion."};
            break;
        case ThreadState::disk:
            conclude("disk", "file I/O", "waiting for the disk");
            verdict.advice = {
                fmt::format("Let {} move fewer bytes and sync less often, or use a faster disk.", sleeper),
                on_workers ? "Push it on Lane::blocking, so that the workers compute meanwhile."
                           : "More requests at once help only on a disk that is not yet full."};
            break;
        case ThreadState::running:
        case ThreadState::asleep:
            conclude("sleep", "bodies that sleep on their workers", "as for a timer, a pipe or the network");
            verdict.advice = {fmt::format("Push {} on Lane::blocking, where it holds no worker.", sleeper),
                              "Or use push_async for calls that need no thread."};
            break;
    }
}

}  // namespace rwflow::report
